/* Tells whether an image that the program loads is, or holds, a cubin of our tables. */
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "loader.h"

#define FATBIN_MAGIC "\x50\xed\x55\xba"
enum { CUBIN = 2, LZ4 = 0x2000, ZSTD = 0x8000, ONE_CHIP = 0x100000, ONE_FAMILY = 0x200000 };
/* How much the debugging sections of two builds may differ in size. Only entries within this are unpacked. */
enum { SIZE_SLACK = 4096 };

struct __attribute__((packed)) fatbin {
    char magic[4];
    uint16_t version, header_size;
    uint64_t size;
};

struct __attribute__((packed)) entry {
    uint16_t kind, _version;
    uint32_t header_size;
    uint64_t size;
    uint32_t packed_size, _between[2], sm, _name[2];
    uint64_t flags, _reserved, raw_size;
};

static struct swap_table *edits, *pdl;

static void *map_file(const char *path, int is_ours, size_t *size) {
    struct stat status;
    /* To open a pipe would take the program's data, or block. */
    if (!path || stat(path, &status) || !S_ISREG(status.st_mode)) return NULL;
    int file = open(path, (is_ours ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    if (file < 0) return NULL;
    void *data = mmap(NULL, *size = (size_t)status.st_size, PROT_READ | (is_ours ? PROT_WRITE : 0), MAP_SHARED, file, 0);
    close(file);
    return data == MAP_FAILED ? NULL : data;
}

static void map_tables(void) {
    edits = map_file(getenv("KERNELSCOPE_EDITS"), 1, &(size_t){0});
    pdl = map_file(getenv("KERNELSCOPE_PDL"), 1, &(size_t){0});
}

static pthread_once_t once = PTHREAD_ONCE_INIT;
struct swap_table *edit_table(void) { return pthread_once(&once, map_tables), edits; }
struct swap_table *pdl_table(void) { return pthread_once(&once, map_tables), pdl; }

static int fits(uint64_t offset, uint64_t bytes, size_t size) { return offset <= size && bytes <= size - offset; }

/* Compares two cubins but for their notes and debugging sections, in which Triton stores its source's path and time. */
static int is_same(const char *ours, size_t our_size, const char *theirs, size_t their_size) {
    Elf64_Ehdr a, b;
    Elf64_Shdr names, x, y;
    if (their_size < sizeof b || strncmp(theirs, ELFMAG, SELFMAG)) return 0;
    memcpy(&a, ours, sizeof a), memcpy(&b, theirs, sizeof b);
    if (memcmp(a.e_ident, b.e_ident, EI_NIDENT) || a.e_flags != b.e_flags || a.e_shnum != b.e_shnum || !a.e_shnum) return 0;
    if (!fits(b.e_shoff, b.e_shnum * sizeof y, their_size)) return 0;
    memcpy(&names, ours + a.e_shoff + a.e_shstrndx * sizeof x, sizeof x);
    for (size_t i = 0; i < a.e_shnum; i++) {
        memcpy(&x, ours + a.e_shoff + i * sizeof x, sizeof x), memcpy(&y, theirs + b.e_shoff + i * sizeof y, sizeof y);
        if (x.sh_name != y.sh_name || x.sh_type != y.sh_type || x.sh_flags != y.sh_flags || x.sh_info != y.sh_info) return 0;
        if (x.sh_type == SHT_NOTE || (!(x.sh_flags & SHF_ALLOC) && x.sh_type < SHT_LOPROC &&
                                      strstr(ours + names.sh_offset + x.sh_name, "debug_")))
            continue;
        if (x.sh_size != y.sh_size) return 0;
        if (x.sh_type == SHT_NOBITS || !fits(x.sh_offset, x.sh_size, our_size)) continue;
        if (!fits(y.sh_offset, y.sh_size, their_size) || memcmp(ours + x.sh_offset, theirs + y.sh_offset, x.sh_size)) return 0;
    }
    return 1;
}

static int is_original(struct swap_table *table, const struct swap *swap, const char *cubin, size_t size) {
    return is_same((char *)table + swap->original_at, (size_t)swap->original_size, cubin, size);
}

/* Gives the entry's cubin, to be freed, or NULL. */
static char *unpack(const struct entry *entry, struct swap *swap) {
    int is_zstd = !!(entry->flags & ZSTD);
    void *library = dlopen(is_zstd ? "libzstd.so.1" : "liblz4.so.1", RTLD_LAZY);
    void *function = library ? dlsym(library, is_zstd ? "ZSTD_decompress" : "LZ4_decompress_safe") : NULL;
    if (!function) return swap->refusal = NO_DECOMPRESSOR, dlerror(), NULL;
    const char *packed = (const char *)entry + entry->header_size;
    char *raw = entry->packed_size <= entry->size ? malloc(entry->raw_size) : NULL;
    if (!raw) return NULL;
    size_t size = is_zstd ? ((size_t(*)(void *, size_t, const void *, size_t))function)(raw, entry->raw_size, packed, entry->packed_size)
                          : (size_t)((int (*)(const char *, char *, int, int))function)(packed, raw, (int)entry->packed_size, (int)entry->raw_size);
    return size == entry->raw_size ? raw : (free(raw), NULL);
}

static const struct entry *next_entry(const struct fatbin *fatbin, const struct entry *last) {
    const char *start = (const char *)fatbin + fatbin->header_size;
    size_t at = last ? (size_t)((const char *)last - start) + last->header_size + last->size : 0;
    const struct entry *entry = (const void *)(start + at);
    int is_whole = fits(at, sizeof *entry, fatbin->size) && entry->header_size >= sizeof *entry &&
                   fits(at + entry->header_size, entry->size, fatbin->size);
    return is_whole ? entry : NULL;
}

static int holds(struct swap_table *table, struct swap *swap, const struct entry *entry) {
    int is_packed = !!(entry->flags & (LZ4 | ZSTD));
    uint64_t size = is_packed ? entry->raw_size : entry->size, wanted = (uint64_t)swap->original_size;
    if (entry->kind != CUBIN || entry->sm != swap->sm || size > wanted + SIZE_SLACK || size + SIZE_SLACK < wanted) return 0;
    if (!is_packed) return is_original(table, swap, (const char *)entry + entry->header_size, size);
    char *raw = unpack(entry, swap);
    int found = raw && is_original(table, swap, raw, size);
    free(raw);
    return found;
}

static int rank_of(const struct entry *entry) {
    return 4 * (int)entry->sm + (entry->flags & ONE_CHIP ? 2 : entry->flags & ONE_FAMILY ? 1 : 0);
}

/* The edited cubin is loaded alone, so that we know what runs. So it must be the driver's choice on every GPU. */
static int is_chosen(const struct fatbin *fatbin, const struct entry *ours, const struct swap *swap) {
    const char *forced = getenv("CUDA_FORCE_PTX_JIT");
    int count = 0, major = 0, minor = 0;
    if ((forced && atoi(forced)) || CU(cuDeviceGetCount)(&count)) return 0;
    for (int device = 0; device < count; device++) {
        CU(cuDeviceGetAttribute)(&major, KS_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
        CU(cuDeviceGetAttribute)(&minor, KS_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
        int64_t sm = 10 * major + minor;
        if (major != swap->sm / 10 || sm < swap->sm || (swap->is_specific && sm != swap->sm)) return 0;
        for (const struct entry *other = NULL; (other = next_entry(fatbin, other));)
            if (other->kind == CUBIN && other->sm <= sm && rank_of(other) > rank_of(ours)) return 0;
    }
    return 1;
}

static int is_in(struct swap_table *table, struct swap *swap, const char *image, size_t size) {
    const struct fatbin *fatbin = (const void *)image;
    if (size < sizeof *fatbin || strncmp(image, FATBIN_MAGIC, 4)) return is_original(table, swap, image, size);
    if (fatbin->version != 1 || !fits(fatbin->header_size, fatbin->size, size)) return 0;
    for (const struct entry *entry = NULL; (entry = next_entry(fatbin, entry));) {
        if (!holds(table, swap, entry)) continue;
        if (is_chosen(fatbin, entry, swap)) return 1;
        swap->refusal = OTHER_TARGET;
    }
    return 0;
}

static int lies_in_nvidia_library(const void *address) {
    static const char *const prefixes[] = {"libcublas", "libcudnn", "libcudss", "libcufft", "libcurand", "libcusolver",
                                           "libcusparse", "libcutensor", "libnccl", "libnpp", "libnv"};
    Dl_info found;
    if (!dladdr(address, &found) || !found.dli_fname) return 0;
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
        if (!strncmp(basename(found.dli_fname), prefixes[i], strlen(prefixes[i]))) return 1;
    return 0;
}

static struct match match(const char *image, size_t size, const void *caller) {
    struct swap_table *tables[] = {edit_table(), pdl_table()};
    for (int i = 0; i < 2; i++)
        for (int64_t at = 0; tables[i] && at < tables[i]->swap_count; at++) {
            struct swap *swap = &tables[i]->swaps[at];
            if (!is_in(tables[i], swap, image, size)) continue;
            if (tables[i] == pdl && (lies_in_nvidia_library(image) || lies_in_nvidia_library(caller)))
                return swap->refusal = NVIDIA_LIBRARY, (struct match){0};
            return (struct match){tables[i], swap, swap->edited_at ? (char *)tables[i] + swap->edited_at : NULL};
        }
    return (struct match){0};
}

/* An image in memory comes with no size, so its headers are trusted, as the driver trusts them. */
struct match match_image(const void *image, const void *caller) {
    if (image && !strncmp(image, (const char *)&(int){KS_FATBINC_MAGIC}, 4))
        image = ((const struct KS___fatBinC_Wrapper_t *)image)->data;
    return image ? match(image, SIZE_MAX, caller) : (struct match){0};
}

struct match match_file(const char *path, const void *caller) {
    size_t size;
    char *image = map_file(path, 0, &size);
    if (!image) return (struct match){0};
    struct match found = match(image, size, caller);
    munmap(image, size);
    return found;
}
