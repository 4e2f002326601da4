// CUDA's keywords and built-in functions, over the fibers.

#include <math.h>

#include "fibers.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __noinline__
#define __shared__ static

template <class T> struct alignas(2 * sizeof(T)) Two {
    T x, y;
};
template <class T> struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Four {
    T x, y, z, w;
};
#define VECTORS(name, T)                                             \
    using name##2 = Two<T>;                                          \
    using name##4 = Four<T>;                                         \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }       \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(uchar, unsigned char)
VECTORS(short, short)
VECTORS(ushort, unsigned short)
VECTORS(int, int)
VECTORS(uint, unsigned)
VECTORS(longlong, long long)
VECTORS(ulonglong, unsigned long long)
VECTORS(float, float)
VECTORS(double, double)

template <class To, class From> To same_bits(From from) {
    To to;
    std::memcpy(&to, &from, sizeof(To));
    return to;
}

inline void __syncthreads() { emulator::sync_block(); }
inline void __syncwarp(unsigned mask = ~0u) { emulator::sync_warp(mask); }
inline void __threadfence() {}
inline void __threadfence_block() {}

namespace emulator {
static int votes, votes_cast, last_votes;
}
inline int __syncthreads_count(int flag) {
    using namespace emulator;
    votes += flag != 0;
    if (++votes_cast == int(blockDim.x)) last_votes = votes, votes = votes_cast = 0;
    __syncthreads();
    return last_votes;
}
inline int __syncthreads_or(int flag) { return __syncthreads_count(flag) > 0; }
inline int __syncthreads_and(int flag) { return __syncthreads_count(!flag) == 0; }

template <class T> T __shfl_sync(unsigned mask, T value, int lane) {
    return same_bits<T>(emulator::exchange(mask, value)[lane & 31]);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip) {
    return __shfl_sync(mask, value, threadIdx.x ^ flip);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned by) {
    return __shfl_sync(mask, value, threadIdx.x % 32 >= by ? threadIdx.x - by : threadIdx.x);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned by) {
    return __shfl_sync(mask, value, threadIdx.x % 32 + by < 32 ? threadIdx.x + by : threadIdx.x);
}
inline unsigned __ballot_sync(unsigned mask, int flag) {
    const unsigned bit = unsigned(flag != 0) << threadIdx.x % 32;
    return emulator::join_lanes(mask, bit, [](unsigned a, unsigned b) { return a | b; });
}
#if __CUDA_ARCH__ >= 800
inline int __reduce_max_sync(unsigned mask, int value) {
    return emulator::join_lanes(mask, value, [](int a, int b) { return b > a ? b : a; });
}
#endif
template <class T> unsigned __match_any_sync(unsigned mask, T value) {
    const unsigned long long* values = emulator::exchange(mask, value);
    unsigned bits = 0;
    for (int lane = 0; lane < 32; ++lane)
        bits |= unsigned(values[lane] == values[threadIdx.x % 32]) << lane;
    return bits;
}
inline int __any_sync(unsigned mask, int flag) { return __ballot_sync(mask, flag) != 0; }
inline int __all_sync(unsigned mask, int flag) { return __ballot_sync(mask, flag) == ~0u; }

#define ATOMIC(name, result)                                        \
    template <class T> T name(T* at, std::common_type_t<T> value) { \
        const T old = *at;                                          \
        *at = result;                                               \
        return old;                                                 \
    }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicSub, old - value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicAnd, old & value)
ATOMIC(atomicXor, old ^ value)
ATOMIC(atomicMin, value < old ? value : old)
ATOMIC(atomicMax, value > old ? value : old)
ATOMIC(atomicExch, value)
template <class T> T atomicCAS(T* at, std::common_type_t<T> expected, std::common_type_t<T> value) {
    const T old = *at;
    if (old == expected) *at = value;
    return old;
}

template <class A, class B> std::common_type_t<A, B> min(A a, B b) { return b < a ? b : a; }
template <class A, class B> std::common_type_t<A, B> max(A a, B b) { return b > a ? b : a; }
template <class T> T __ldg(const T* at) { return *at; }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __ffsll(unsigned long long bits) { return __builtin_ffsll(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(unsigned long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}
inline unsigned __brev(unsigned bits) {
    unsigned reversed = 0;
    for (int bit = 0; bit < 32; ++bit) reversed |= (bits >> bit & 1) << (31 - bit);
    return reversed;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
    return ((unsigned long long)high << 32 | low) >> (by & 31);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
    return ((unsigned long long)high << 32 | low) << (by & 31) >> 32;
}

inline unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline long long __double_as_longlong(double value) { return same_bits<long long>(value); }
inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
inline float __fdividef(float a, float b) { return a / b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline double __dsqrt_rn(double a) { return sqrt(a); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fsqrt_rn(float a) { return sqrtf(a); }
inline float rsqrtf(float a) { return 1 / sqrtf(a); }
inline int __float_as_int(float value) { return same_bits<int>(value); }
inline float __int_as_float(int bits) { return same_bits<float>(bits); }
