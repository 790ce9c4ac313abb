// An entry is a header, the whole key and the binary. Its name is only a hash, so the key is
// compared; and drivers crash on damaged binaries, so the binary has a checksum.
#include "jit/disk_cache.h"

#include "base/host.h"
#include "base/os.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define ENDING ".bin"

enum {
    HASH_DIGITS = 16,
    DEFAULT_MEGABYTES = 1024
};

typedef struct entry_header {
    char format[8];
    uint64_t key_bytes, binary_bytes, binary_hash;
} entry_header;

static entry_header header_for(size_t key_bytes, const void *binary, size_t bytes) {
    return (entry_header){"blksp 1", key_bytes, bytes, bsp_hash(0, binary, bytes)};
}

static bool find_folder(char folder[BSP_PATH_SIZE]) {
    const struct {
        const char *root, *subfolder;
    } places[] = {{bsp_environment("BLKSP_CACHE_DIR"), ""},
                  {bsp_environment_xdg("XDG_CACHE_HOME"), "/blksp"},
                  {bsp_environment("HOME"), "/.cache/blksp"}};

    if (bsp_environment_switch("BLKSP_DISK_CACHE") == BSP_SWITCH_OFF)
        return false;
    for (size_t i = 0; i < BSP_COUNT(places); i++)
        if (places[i].root != NULL)
            return bsp_format(folder, BSP_PATH_SIZE, "%s%s", places[i].root, places[i].subfolder);
    return false;
}

static bool find_entry(const char *key, char folder[BSP_PATH_SIZE], char path[BSP_PATH_SIZE]) {
    return find_folder(folder) && bsp_format(path, BSP_PATH_SIZE, "%s/%016" PRIx64 ENDING, folder,
                                             bsp_hash(0, key, strlen(key)));
}

static int64_t most_bytes(void) {
    const char *setting = bsp_environment("BLKSP_CACHE_MB");
    bool is_number = setting != NULL && setting[strspn(setting, "0123456789")] == '\0';
    return bsp_min(is_number ? strtoll(setting, NULL, 10) : DEFAULT_MEGABYTES, INT32_MAX) << 20;
}

// An entry, or the draft of one that a killed process left. The folder may hold other files.
static bool is_ours(const char *name) {
    size_t length = strlen(name), own_length = HASH_DIGITS + strlen(ENDING);
    return strspn(name, "0123456789abcdef") == HASH_DIGITS &&
           strncmp(name + HASH_DIGITS, ENDING, strlen(ENDING)) == 0 &&
           (length == own_length || length == own_length + strlen(".XXXXXX"));
}

static int latest_first(const void *left, const void *right) {
    const bsp_file_info *a = left, *b = right;
    return (a->time < b->time) - (a->time > b->time);
}

// Listing the folder costs little beside the compilation that came before.
static void remove_least_recently_used(const char *folder) {
    bsp_text list = {0};
    bsp_folder_list(folder, &list);
    bsp_file_info *files = (bsp_file_info *)list.data;
    size_t count = list.length / sizeof *files;
    if (count > 1)
        qsort(files, count, sizeof *files, latest_first);
    int64_t room = most_bytes();
    for (size_t i = 0; i < count; i++) {
        if (!is_ours(files[i].name))
            continue;
        room -= files[i].bytes;
        char path[BSP_PATH_SIZE];
        if (room < 0 && bsp_format(path, sizeof path, "%s/%s", folder, files[i].name))
            bsp_file_remove(path);
    }
    free(list.data);
}

bool bsp_disk_cache_read(const char *key, void **binary, size_t *bytes) {
    char folder[BSP_PATH_SIZE], path[BSP_PATH_SIZE];
    void *data;
    size_t size;
    if (!find_entry(key, folder, path) || !bsp_file_read(path, &data, &size))
        return false;
    char *entry = data;
    size_t key_bytes = strlen(key);
    size_t start = sizeof(entry_header) + key_bytes;
    if (size > start) {
        entry_header expected = header_for(key_bytes, entry + start, size - start);
        if (memcmp(entry, &expected, sizeof expected) == 0 &&
            memcmp(entry + sizeof expected, key, key_bytes) == 0) {
            *bytes = size - start;
            *binary = memmove(entry, entry + start, *bytes);
            bsp_file_touch(path);
            return true;
        }
    }
    free(entry);
    return false;
}

void bsp_disk_cache_write(const char *key, const void *binary, size_t bytes) {
    char folder[BSP_PATH_SIZE], path[BSP_PATH_SIZE];
    if (!find_entry(key, folder, path))
        return;
    entry_header header = header_for(strlen(key), binary, bytes);
    bsp_text entry = {0};
    bsp_text_append(&entry, &header, sizeof header);
    bsp_text_append(&entry, key, header.key_bytes);
    bsp_text_append(&entry, binary, bytes);
    if (entry.status == BLKSP_OK)
        (void)bsp_file_publish(path, entry.data, entry.length);
    free(entry.data);
    remove_least_recently_used(folder);
}
