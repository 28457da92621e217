"""numba decorators, the kernel cache and SIMD intrinsics."""
