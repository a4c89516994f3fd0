/* The driver's kernel launches. */
#include <string.h>

#include "loader.h"

#define SHAPE_PARAMETERS unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared
#define SHAPE gx, gy, gz, bx, by, bz, shared

static int noted(int error, void *function, void *stream) {
    if (!error) note_launch(function, stream);
    return error;
}

int cuLaunchKernel(void *function, SHAPE_PARAMETERS, void *stream, void **parameters, void **extra) {
    return noted(CU(cuLaunchKernel)(function, SHAPE, stream, parameters, extra), function, stream);
}

int cuLaunchKernel_ptsz(void *function, SHAPE_PARAMETERS, void *stream, void **parameters, void **extra) {
    return noted(CU(cuLaunchKernel_ptsz)(function, SHAPE, stream, parameters, extra), function, PER_THREAD(stream));
}

int cuLaunchCooperativeKernel(void *function, SHAPE_PARAMETERS, void *stream, void **parameters) {
    return noted(CU(cuLaunchCooperativeKernel)(function, SHAPE, stream, parameters), function, stream);
}

int cuLaunchCooperativeKernel_ptsz(void *function, SHAPE_PARAMETERS, void *stream, void **parameters) {
    return noted(CU(cuLaunchCooperativeKernel_ptsz)(function, SHAPE, stream, parameters), function, PER_THREAD(stream));
}

/* A patched kernel triggers early outside graphs too. So there, a kernel that may read before it waits is launched in
 * full order, and a patched kernel's programmatic event is recorded at its end. In a graph, pdl.c sees to both. */
static int launch_ex(cuLaunchKernelEx_type *launch, const struct KS_CUlaunchConfig *given, void *stream, void *function,
                     void **parameters, void **extra) {
    if (!given->numAttrs || !given->attrs || !has_triggers())
        return noted(launch(given, function, parameters, extra), function, stream);
    struct KS_CUlaunchAttribute attributes[given->numAttrs];
    struct KS_CUlaunchConfig config = *given;
    void *event = NULL;
    config.attrs = memcpy(attributes, given->attrs, sizeof attributes);
    for (struct KS_CUlaunchAttribute *one = attributes; one < attributes + config.numAttrs; one++) {
        int is_event = one->id == KS_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT;
        if (!is_event && (one->id != KS_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION || !one->value[0])) continue;
        if (is_capturing(stream) || identify(function).kind != (is_event ? PATCHED : UNKNOWN)) continue;
        if (is_event) memcpy(&event, one->value, sizeof event);
        one->id = KS_CU_LAUNCH_ATTRIBUTE_IGNORE;
    }
    int error = noted(launch(&config, function, parameters, extra), function, stream);
    return error || !event ? error : CU(cuEventRecord)(event, stream);
}

int cuLaunchKernelEx(const struct KS_CUlaunchConfig *config, void *function, void **parameters, void **extra) {
    if (!config) return CU(cuLaunchKernelEx)(config, function, parameters, extra);
    return launch_ex(CU(cuLaunchKernelEx), config, config->hStream, function, parameters, extra);
}

int cuLaunchKernelEx_ptsz(const struct KS_CUlaunchConfig *config, void *function, void **parameters, void **extra) {
    if (!config) return CU(cuLaunchKernelEx_ptsz)(config, function, parameters, extra);
    return launch_ex(CU(cuLaunchKernelEx_ptsz), config, PER_THREAD(config->hStream), function, parameters, extra);
}
