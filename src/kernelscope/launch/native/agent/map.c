/* Open addressing under one lock. If memory runs out, a map takes no more keys. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "agent.h"

#define MIX 0x9e3779b97f4a7c15ull

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t *slot(const struct map *map, uint64_t key) {
    size_t i = (key * MIX >> 32) & (map->capacity - 1);
    while (map->slots[i][0] && map->slots[i][0] != key) i = (i + 1) & (map->capacity - 1);
    return map->slots[i];
}

static uint64_t get(const struct map *map, uint64_t key) { return map->capacity ? slot(map, key)[1] : 0; }

static void set(struct map *map, uint64_t key, uint64_t value) {
    if (2 * map->count >= map->capacity) {
        struct map larger = {.capacity = map->capacity ? 2 * map->capacity : 256, .count = map->count};
        if (!(larger.slots = calloc(larger.capacity, sizeof *larger.slots))) return;
        for (size_t i = 0; i < map->capacity; i++)
            if (map->slots[i][0]) memcpy(slot(&larger, map->slots[i][0]), map->slots[i], sizeof *map->slots);
        free(map->slots);
        *map = larger;
    }
    uint64_t *place = slot(map, key);
    map->count += !place[0];
    place[0] = key;
    place[1] = value;
}

uint64_t map_get(struct map *map, uint64_t key) {
    pthread_mutex_lock(&lock);
    uint64_t value = get(map, key);
    pthread_mutex_unlock(&lock);
    return value;
}

void map_set(struct map *map, uint64_t key, uint64_t value) {
    pthread_mutex_lock(&lock);
    if (key) set(map, key, value);
    pthread_mutex_unlock(&lock);
}

/* Strings are told apart by a 64-bit hash: a program has thousands at most. */
int64_t intern(struct map *map, const void *data, size_t bytes, int *is_new) {
    uint64_t hash = bytes;
    for (size_t at = 0; at < bytes; at += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, bytes - at < 8 ? bytes - at : 8);
        hash = (hash ^ word) * MIX;
        hash ^= hash >> 29;
    }
    hash += !hash;
    pthread_mutex_lock(&lock);
    uint64_t number = get(map, hash);
    if ((*is_new = !number)) set(map, hash, number = map->count + 1);
    pthread_mutex_unlock(&lock);
    return (int64_t)number;
}
