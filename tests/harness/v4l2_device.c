/* A V4L2 camera for LD_PRELOAD; see v4l2.py.
 *
 * The device node is a symlink to /dev/zero, so open, mmap, munmap and close are the kernel's own, and a read of a
 * buffer after munmap faults as it does with a real driver. Only the V4L2 ioctls are emulated. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { WIDTH = 320, HEIGHT = 240, FPS = 30, BUFFER_COUNT = 4, BUFFER_SIZE = 1 << 18 };

static int device_fd = -1;
static void *buffers[BUFFER_COUNT];
static unsigned mapped_count, frame_index;
static atomic_int is_queued[BUFFER_COUNT], is_streaming, is_hung;

static const char *get_path(const char *name) {
    static _Thread_local char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("MOCK_V4L2_DIRECTORY"), name);
    return path;
}

static int fail(int error) {
    errno = error;
    return -1;
}

static int dequeue_buffer(struct v4l2_buffer *buffer) {
    if (unlink(get_path("hang")) == 0) is_hung = 1;
    do usleep(1000000 / FPS);
    while (is_hung && is_streaming);
    if (!is_streaming) return fail(EINVAL);
    if (access(get_path("video0"), F_OK)) return fail(ENODEV);

    unsigned index = 0;
    while (index < BUFFER_COUNT && !is_queued[index]) index++;
    if (index == BUFFER_COUNT) return fail(EIO);
    char name[32];
    snprintf(name, sizeof name, "frame%u", frame_index++ % atoi(getenv("MOCK_V4L2_FRAME_COUNT")));
    FILE *frame = fopen(get_path(name), "rb");
    buffer->bytesused = fread(buffers[index], 1, BUFFER_SIZE, frame);
    fclose(frame);

    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    buffer->timestamp = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    buffer->index = index;
    buffer->length = BUFFER_SIZE;
    is_queued[index] = 0;
    return 0;
}

static int handle_request(int fd, unsigned request, void *argument) {
    struct v4l2_buffer *buffer = argument;
    switch (request) {
    case VIDIOC_QUERYCAP:
        *(struct v4l2_capability *)argument =
            (struct v4l2_capability){.capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING};
        return 0;
    case VIDIOC_G_INPUT:
        *(int *)argument = 0;
        return 0;
    case VIDIOC_S_INPUT:
    case VIDIOC_ENUMINPUT:
        return 0;
    case VIDIOC_G_FMT:
    case VIDIOC_S_FMT: { /* a driver answers any request with a format that it has */
        struct v4l2_pix_format *format = &((struct v4l2_format *)argument)->fmt.pix;
        *format = (struct v4l2_pix_format){.width = WIDTH, .height = HEIGHT, .field = V4L2_FIELD_NONE};
        memcpy(&format->pixelformat, getenv("MOCK_V4L2_FOURCC"), 4);
        return 0;
    }
    case VIDIOC_G_PARM:
    case VIDIOC_S_PARM:
        ((struct v4l2_streamparm *)argument)->parm.capture.timeperframe = (struct v4l2_fract){1, FPS};
        return 0;
    case VIDIOC_REQBUFS:
        ((struct v4l2_requestbuffers *)argument)->count = BUFFER_COUNT;
        device_fd = fd;
        mapped_count = frame_index = 0;
        return 0;
    case VIDIOC_QUERYBUF:
        buffer->length = BUFFER_SIZE;
        buffer->m.offset = 0;
        return 0;
    case VIDIOC_QBUF:
        is_queued[buffer->index] = 1;
        return 0;
    case VIDIOC_DQBUF:
        return dequeue_buffer(buffer);
    case VIDIOC_STREAMON:
        is_hung = 0;
        is_streaming = 1;
        return 0;
    case VIDIOC_STREAMOFF:
        is_streaming = 0;
        return 0;
    default:
        return fail(ENOTTY);
    }
}

int ioctl(int fd, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (_IOC_TYPE(request) == 'V') return handle_request(fd, request, argument);
    int (*real_ioctl)(int, unsigned long, ...) = dlsym(RTLD_NEXT, "ioctl");
    return real_ioctl(fd, request, argument);
}

void *mmap64(void *address, size_t length, int protection, int flags, int fd, off64_t offset) {
    void *(*real_mmap)(void *, size_t, int, int, int, off64_t) = dlsym(RTLD_NEXT, "mmap64");
    void *mapping = real_mmap(address, length, protection, flags, fd, offset);
    if (fd >= 0 && fd == device_fd && mapped_count < BUFFER_COUNT) buffers[mapped_count++] = mapping;
    return mapping;
}

void *mmap(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap64")));
