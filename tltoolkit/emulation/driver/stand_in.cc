// Takes the place of libcuda and of libcudart's functions, and passes each call to `runtime.py`.
//
// `emulate` preloads it into every process of the program, so it needs nothing of the C++ library.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

using Word = std::uintptr_t;
using Server = Word (*)(const char* name, const Word* arguments);

constexpr Word kNoDevice = 100;

std::atomic<Server> server = nullptr;
std::atomic<Word> unserved = kNoDevice;

// Every argument of these functions is an integer or a pointer. The server looks at only as many as there are.
template <typename... Words> Word pass_on(const char* name, Words... words) {
    const std::array arguments{words...};
    if (const Server current = server) {
        return current(name, arguments.data());
    }
    const bool does_work = std::strstr(name, "Launch") != nullptr || std::strstr(name, "Memcpy") != nullptr;
    return does_work ? kNoDevice : unserved.load();
}

// A makefile or a shell may have replaced PYTHONPATH. Our folder, which has the `sitecustomize`, goes back in front.
[[gnu::constructor]] void restore_python_path() {
    Dl_info library{};
    if (dladdr(&server, &library) == 0 || std::strrchr(library.dli_fname, '/') == nullptr) {
        return;
    }
    const auto length = static_cast<int>(std::strrchr(library.dli_fname, '/') - library.dli_fname);
    const char* const given = std::getenv("PYTHONPATH");
    const char* const old = given != nullptr ? given : "";
    if (std::strncmp(old, library.dli_fname, length) == 0 && (old[length] == ':' || old[length] == '\0')) {
        return;
    }
    const size_t size = length + std::strlen(old) + 2;
    auto* const path = static_cast<char*>(__builtin_alloca(size));
    if (std::snprintf(path, size, "%.*s%s%s", length, library.dli_fname, *old != '\0' ? ":" : "", old) > 0) {
        setenv("PYTHONPATH", path, 1);
    }
}

} // namespace

// With no server, as before a framework is imported and after Python has ended, a call gives `status` or fails.
extern "C" void tlt_serve(Server given, Word status) {
    unserved = status;
    server = given;
}

#define PASS_ON(name)                                                                                                  \
    extern "C" Word name(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k,       \
                         Word l, Word m, Word n, Word o) {                                                             \
        return pass_on(#name, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o);                                            \
    }

PASS_ON(cuCtxGetDevice)
PASS_ON(cuCtxGetLimit)
PASS_ON(cuCtxResetPersistingL2Cache)
PASS_ON(cuCtxSetLimit)
PASS_ON(cuCtxSynchronize)
PASS_ON(cuDeviceGetAttribute)
PASS_ON(cuDeviceGetName)
PASS_ON(cuFuncSetAttribute)
PASS_ON(cuGetErrorName)
PASS_ON(cuGetErrorString)
PASS_ON(cuInit)
PASS_ON(cuLaunchCooperativeKernel)
PASS_ON(cuLaunchKernel)
PASS_ON(cuLaunchKernelEx)
PASS_ON(cuMemAlloc_v2)
PASS_ON(cuMemFree_v2)
PASS_ON(cuMemHostGetDevicePointer_v2)
PASS_ON(cuMemHostGetFlags)
PASS_ON(cuMemcpyDtoH_v2)
PASS_ON(cuMemcpyHtoD_v2)
PASS_ON(cuMemsetD32_v2)
PASS_ON(cuModuleGetFunction)
PASS_ON(cuModuleGetGlobal_v2)
PASS_ON(cuModuleLoadData)
PASS_ON(cuModuleLoadDataEx)
PASS_ON(cuModuleUnload)
PASS_ON(cuStreamSetAttribute)
PASS_ON(cuTensorMapEncodeIm2col)
PASS_ON(cuTensorMapEncodeTiled)
PASS_ON(cudaDeviceGetAttribute)
PASS_ON(cudaDeviceSynchronize)
PASS_ON(cudaEventCreate)
PASS_ON(cudaEventDestroy)
PASS_ON(cudaEventElapsedTime)
PASS_ON(cudaEventRecord)
PASS_ON(cudaEventSynchronize)
PASS_ON(cudaFree)
PASS_ON(cudaFreeHost)
PASS_ON(cudaFuncSetAttribute)
PASS_ON(cudaGetDevice)
PASS_ON(cudaGetDeviceCount)
PASS_ON(cudaGetDeviceProperties)
PASS_ON(cudaGetLastError)
PASS_ON(cudaGraphDestroy)
PASS_ON(cudaGraphExecDestroy)
PASS_ON(cudaGraphInstantiate)
PASS_ON(cudaGraphLaunch)
PASS_ON(cudaIpcCloseMemHandle)
PASS_ON(cudaIpcGetMemHandle)
PASS_ON(cudaIpcOpenMemHandle)
PASS_ON(cudaLaunchKernel)
PASS_ON(cudaLaunchKernelExC)
PASS_ON(cudaMalloc)
PASS_ON(cudaMallocHost)
PASS_ON(cudaMemGetInfo)
PASS_ON(cudaMemcpy)
PASS_ON(cudaMemcpyAsync)
PASS_ON(cudaMemcpyPeerAsync)
PASS_ON(cudaMemset)
PASS_ON(cudaMemsetAsync)
PASS_ON(cudaPeekAtLastError)
PASS_ON(cudaSetDevice)
PASS_ON(cudaStreamBeginCapture)
PASS_ON(cudaStreamCreate)
PASS_ON(cudaStreamCreateWithFlags)
PASS_ON(cudaStreamDestroy)
PASS_ON(cudaStreamEndCapture)
PASS_ON(cudaStreamSynchronize)
PASS_ON(cudaStreamWaitEvent)

extern "C" const char* cudaGetErrorString(Word status) {
    const char* text = "there is no GPU under tltoolkit emulate";
    pass_on("cuGetErrorString", status, reinterpret_cast<Word>(&text));
    return text;
}

extern "C" const char* cudaGetErrorName(Word status) { return cudaGetErrorString(status); }
