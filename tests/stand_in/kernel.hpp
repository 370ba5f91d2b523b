// What a CUDA kernel whose threads do not cooperate needs in order to compile and run as C++.
#include <math.h>

#include <type_traits>
#include <utility>

#define __device__
#define __global__
#define __host__
#define __forceinline__ inline

static thread_local struct { unsigned x, y, z; } gridDim, blockDim, blockIdx, threadIdx;

template <class A, class B> std::common_type_t<A, B> min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> std::common_type_t<A, B> max(A a, B b) { return b > a || a != a ? b : a; }
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }
template <class T> T normcdf(T x) { return erfc(-x * M_SQRT1_2) / 2; }
template <class T, class V> T atomicAdd(T* to, V value) { return std::exchange(*to, *to + value); }
template <class T, class V> T atomicMin(T* to, V value) { return std::exchange(*to, min(*to, value)); }
template <class T, class V> T atomicMax(T* to, V value) { return std::exchange(*to, max(*to, value)); }

namespace stand_in {

// Writes a parameter's NumPy type code, then v for a value, r for a pointer to const or w for another pointer.
template <class Parameter> void describe_one(char*& text) {
    using Element = std::remove_pointer_t<Parameter>;
    using T = std::remove_cv_t<Element>;
    *text++ = std::is_same_v<T, bool> ? 'b' : std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';
    *text++ = '0' + sizeof(T);
    *text++ = !std::is_pointer_v<Parameter> ? 'v' : std::is_const_v<Element> ? 'r' : 'w';
    *text++ = ' ';
}

template <class... Parameters> void describe(void (*)(Parameters...), char* text) {
    (describe_one<Parameters>(text), ...);
}

template <class... Parameters, std::size_t... I>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
    kernel(*static_cast<Parameters*>(arguments[I])...);
}

template <class... Parameters> void launch(void (*kernel)(Parameters...), const unsigned* sizes, void** arguments) {
    gridDim = {sizes[0], sizes[1], sizes[2]};
    blockDim = {sizes[3], sizes[4], sizes[5]};
    // Threads run backward, so that a kernel that counts on their order shows it.
    for (blockIdx.z = gridDim.z; blockIdx.z--;)
        for (blockIdx.y = gridDim.y; blockIdx.y--;)
            for (blockIdx.x = gridDim.x; blockIdx.x--;)
                for (threadIdx.z = blockDim.z; threadIdx.z--;)
                    for (threadIdx.y = blockDim.y; threadIdx.y--;)
                        for (threadIdx.x = blockDim.x; threadIdx.x--;)
                            call(kernel, arguments, std::index_sequence_for<Parameters...>{});
}

}  // namespace stand_in

#define EXPORT_KERNEL(name)                                                           \
    extern "C" void stand_in_describe(char* text) { stand_in::describe(name, text); } \
    extern "C" void stand_in_launch(const unsigned* sizes, void** arguments) {        \
        stand_in::launch(name, sizes, arguments);                                     \
    }
