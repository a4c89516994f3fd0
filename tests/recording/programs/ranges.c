/* Uses each form of NVTX range, through NVIDIA's own headers. */
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

int cuInit(unsigned);
void standin_launch(const char *);

static void *end_range(void *id) { return nvtxRangeEnd(*(nvtxRangeId_t *)id), NULL; }

int main(void) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    nvtxEventAttributes_t named = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE, .messageType = NVTX_MESSAGE_TYPE_REGISTERED};
    named.message.registered = nvtxDomainRegisterStringA(domain, "registered");
    nvtxRangePushA("before CUDA");
    cuInit(0);
    nvtxRangePushW(L"wide \u03c0");
    nvtxDomainRangePushEx(domain, &named);
    standin_launch("first");
    nvtxRangePop();
    nvtxRangeId_t id = nvtxRangeStartA("two\tthreads\n");
    standin_launch("second");
    nvtxDomainRangePop(domain);
    pthread_t thread;
    pthread_create(&thread, NULL, end_range, &id);
    pthread_join(thread, NULL);
    nvtxRangeEnd(id);
    if (!fork()) {
        for (int i = 0; i < 5000; i++) nvtxRangePushA("child"), nvtxRangePop();
        _exit(0);
    }
    wait(NULL);
    standin_launch("third");
    nvtxRangePop();
    nvtxRangePop();
}
