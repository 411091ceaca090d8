#include "events.h"

#include <utility>

namespace tlt {
namespace {

std::string list(std::span<const u32> numbers) {
    std::string text;
    for (const u32 number : numbers) {
        text += text.empty() ? "" : ",";
        text += std::to_string(number);
    }
    return std::string("[").append(text).append("]");
}

} // namespace

Field::Field(const char* name, const std::string& value) : json(std::string("\"") + name + "\":" + value) {}
Field::Field(const char* name, const char* word) : Field(name, std::string("\"") + word + "\"") {}
Field::Field(const char* name, std::span<const u32> numbers) : Field(name, list(numbers)) {}

std::string json_object(Fields fields) {
    std::string text = "{";
    for (const Field& field : fields) {
        text.append(text.size() == 1 ? "" : ",").append(field.json);
    }
    return text + "}";
}

void Events::add(const char* kind, Fields fields) {
    pending_.append(pending_.empty() ? "" : ",").append(json_object({{"kind", kind}, {"cluster", cluster}}));
    pending_.back() = ',';
    pending_ += json_object(fields).substr(1);
}

void Events::stop(const char* kind, Fields fields) {
    add(kind, fields);
    throw Stop{};
}

bool Events::is_new(std::string_view kind, int pc, int other_pc, int variant) {
    return seen_.insert({pc, other_pc, variant, kind}).second;
}

Field Events::take() { return {"events", std::string("[").append(std::exchange(pending_, {})).append("]")}; }

} // namespace tlt
