/* 16-bit floats on the host. */
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

static inline float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float from_bfloat(uint16_t bits) { return from_bits((uint32_t)bits << 16); }

static inline float from_half(uint16_t bits) {
    uint32_t rest = bits & 0x7fffu;
    float size = rest > 0x7c00 ? NAN : rest == 0x7c00 ? INFINITY : from_bits(rest << 13) * 0x1p112f;
    return bits >> 15 ? -size : size;
}
