// Stands in for NVIDIA's libnvidia-opencl.so.1. The kernels run for real, on two devices of PoCL, which
// this makes look like the first two cards of nvml.c, in the reverse order. Card 0 tells only its UUID,
// and card 1 only its PCI address.
//
// Each context adds a line to the file `contexts` in DIRECTORY, which the compiler's command line
// defines. While a file `hold` is there, making a context waits. While a file `corrupt` is there, one
// value of each result is wrong.

#define CL_TARGET_OPENCL_VERSION 300

#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef cl_int ListPlatforms(cl_uint, cl_platform_id *, cl_uint *);

static cl_icd_dispatch pocl;
static cl_icd_dispatch changed;
static cl_device_id devices[2];

static int card_of(cl_device_id device) {
    return device == devices[0];
}

static cl_int device_info(cl_device_id device, cl_device_info name, size_t size, void *value, size_t *length) {
    if (name == CL_DEVICE_UUID_KHR && card_of(device) == 0) {
        memset(value, 0, CL_UUID_SIZE_KHR);
        return CL_SUCCESS;
    }
    if (name == CL_DEVICE_PCI_BUS_INFO_KHR && card_of(device) == 1) {
        *(cl_device_pci_bus_info_khr *)value = (cl_device_pci_bus_info_khr){.pci_bus = 2};
        return CL_SUCCESS;
    }
    return pocl.clGetDeviceInfo(device, name, size, value, length);
}

static cl_context create_context(const cl_context_properties *properties, cl_uint count, const cl_device_id *list,
                                 void (*notify)(const char *, const void *, size_t, void *), void *data,
                                 cl_int *error) {
    FILE *contexts = fopen(DIRECTORY "/contexts", "a");
    fprintf(contexts, "process %d %d 300 C\n", card_of(list[0]), getpid());
    fclose(contexts);
    while (access(DIRECTORY "/hold", F_OK) == 0) usleep(10000);
    return pocl.clCreateContext(properties, count, list, notify, data, error);
}

static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
                          void *values, cl_uint waits, const cl_event *wait_list, cl_event *event) {
    cl_int code = pocl.clEnqueueReadBuffer(queue, buffer, blocks, offset, size, values, waits, wait_list, event);
    if (access(DIRECTORY "/corrupt", F_OK) == 0) ((float *)values)[77] += 1;
    return code;
}

static cl_int list_platforms(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
    setenv("POCL_DEVICES", "pthread pthread", 1);
    setenv("POCL_MEMORY_LIMIT", "1", 1);
    setenv("POCL_CACHE_DIR", DIRECTORY "/cache", 1);
    void *library = dlopen("libpocl.so.2", RTLD_NOW | RTLD_DEEPBIND);
    void *(*by_name)(const char *) = dlsym(library, "clGetExtensionFunctionAddress");
    cl_int code = ((ListPlatforms *)by_name("clIcdGetPlatformIDsKHR"))(room, platforms, count);

    cl_icd_dispatch **table = (cl_icd_dispatch **)platforms[0];
    pocl = changed = **table;
    changed.clGetDeviceInfo = device_info;
    changed.clCreateContext = create_context;
    changed.clEnqueueReadBuffer = read_buffer;
    *table = &changed;
    pocl.clGetDeviceIDs(platforms[0], CL_DEVICE_TYPE_ALL, 2, devices, NULL);
    return code;
}

// As with a real driver, no other function of OpenCL can be found by its name.
void *clGetExtensionFunctionAddress(const char *name) {
    return strcmp(name, "clIcdGetPlatformIDsKHR") == 0 ? (void *)list_platforms : NULL;
}
