// NVRTC 12 and 13, whose every binary is one word.
#include "backends/cuda/nvrtc.h"

#include "simulation/driver.h"

#include <stdlib.h>
#include <string.h>

#define INTERNAL_ERROR 11
#define MAY_FAIL MAY_FAIL_WITH(BSP_NVRTC_ERROR_OUT_OF_MEMORY, INTERNAL_ERROR)

enum {
    ARCHITECTURES = 4
};

static const int architectures[][ARCHITECTURES] = {
    [12] = {70, 75, 80, 90}, [13] = {75, 80, 90, 120}};
static const char word[] = "simulated";

static unsigned version_of(int release, int *major, int *minor) {
    MAY_FAIL;
    bool is_loaded = simulated.loaded_nvrtc_version / 1000 == release;
    *major = release;
    *minor = (is_loaded ? simulated.loaded_nvrtc_version : simulated.nvrtc_version) % 1000 / 10;
    return 0;
}

static const char *GetErrorString(unsigned result) {
    return result ? "a simulated fault" : "success";
}

static unsigned GetNumSupportedArchs(int *count) {
    MAY_FAIL;
    *count = ARCHITECTURES;
    return 0;
}

static unsigned architectures_of(int release, int *out) {
    MAY_FAIL;
    memcpy(out, architectures[release], sizeof architectures[release]);
    return 0;
}

static unsigned CreateProgram(nvrtcProgram *out, const char *source, const char *name, int count,
                              const char *const *headers, const char *const *header_names) {
    MAY_FAIL;
    RULE(source && name && (count == 0 || (headers && header_names)));
    *out = create_object(PROGRAM, 0, NULL);
    return 0;
}

static unsigned DestroyProgram(nvrtcProgram *program) {
    release_object(*program, PROGRAM);
    return 0;
}

static unsigned compile_with(int release, nvrtcProgram program, int count,
                             const char *const *options) {
    MAY_FAIL;
    find_object(program, PROGRAM);
    for (int i = 0; i < count; i++)
        RULE(options[i][0] == '-');
    RULE(strstr(options[0], "--gpu-architecture=") == options[0]);
    long sm = strtol(strchr(options[0], '_') + 1, NULL, 10);
    bool knows_the_chip = false;
    for (int i = 0; i < ARCHITECTURES; i++)
        knows_the_chip |= architectures[release][i] == sm;
    RULE(knows_the_chip);
    return 0;
}

static unsigned GetResultSize(nvrtcProgram program, size_t *size) {
    MAY_FAIL;
    find_object(program, PROGRAM);
    *size = sizeof word;
    return 0;
}

static unsigned GetResult(nvrtcProgram program, char *out) {
    MAY_FAIL;
    find_object(program, PROGRAM);
    memcpy(out, word, sizeof word);
    return 0;
}

#define GetProgramLogSize GetResultSize
#define GetCUBINSize GetResultSize
#define GetPTXSize GetResultSize
#define GetProgramLog GetResult
#define GetCUBIN GetResult
#define GetPTX GetResult

#define MATCH(result, function, ...) OFFER(result, "nvrtc" #function, function, __VA_ARGS__)

// The functions in which the releases differ take their number from NAMED.
#define Version NAMED(version)
#define GetSupportedArchs NAMED(list)
#define CompileProgram NAMED(compile)

#define RELEASE(release)                                                                          \
    static unsigned Version(int *major, int *minor) {                                             \
        return version_of(release, major, minor);                                                 \
    }                                                                                             \
    static unsigned GetSupportedArchs(int *out) {                                                 \
        return architectures_of(release, out);                                                    \
    }                                                                                             \
    static unsigned CompileProgram(nvrtcProgram program, int count, const char *const *options) { \
        return compile_with(release, program, count, options);                                    \
    }                                                                                             \
    simulated_function *NAMED(find_in_nvrtc)(const char *name) {                                  \
        BSP_NVRTC_FUNCTIONS(MATCH)                                                                \
        return NULL;                                                                              \
    }

#define NAMED(function) function##_12
RELEASE(12)
#undef NAMED
#define NAMED(function) function##_13
RELEASE(13)
