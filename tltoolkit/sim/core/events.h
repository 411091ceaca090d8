// Raw events for the caller, who puts them into words.
#pragma once

#include <concepts>
#include <exception>
#include <initializer_list>
#include <set>
#include <string>
#include <string_view>
#include <tuple>

#include "threads.h"

namespace tlt {

// Thrown after an event from which the run cannot go on.
struct Stop : std::exception {};

// A member of a JSON object.
struct Field {
    template <std::integral T> Field(const char* name, T number) : Field(name, std::to_string(+number)) {}
    Field(const char* name, const char* word);
    Field(const char* name, std::span<const u32> numbers);
    Field(const char* name, const ThreadSet& threads) : Field(name, threads.words()) {}

    // `value` is JSON already.
    Field(const char* name, const std::string& value);

    std::string json;
};

using Fields = std::initializer_list<Field>;

std::string json_object(Fields fields);

class Events {
  public:
    // The number of the cluster that runs. Each event gets it.
    u64 cluster = 0;

    void add(const char* kind, Fields fields);
    [[noreturn]] void stop(const char* kind, Fields fields);

    // Whether this is the first time in the launch that a kind of event is about these two instructions in this way.
    bool is_new(std::string_view kind, int pc, int other_pc, int variant = 0);

    bool has_seen(std::string_view kind, int pc, int other_pc) const { return seen_.contains({pc, other_pc, 0, kind}); }

    // The events since the last call.
    Field take();

  private:
    std::string pending_;
    std::set<std::tuple<int, int, int, std::string_view>> seen_;
};

} // namespace tlt
