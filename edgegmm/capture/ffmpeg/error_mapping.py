"""Maps an exception, and FFmpeg's log at the time, to a CaptureError."""

import errno
import os

import av.error

from edgegmm.capture.errors import CaptureError
from edgegmm.capture.ffmpeg.log_capture import FFmpegLog, LogMessage
from edgegmm.capture.sources.resolve import Source

# FFmpeg raises these as a bare "I/O error" or "invalid argument".
CAUSE_BY_LOG_MESSAGE = {
    LogMessage.UNKNOWN_HOST: "unknown_host",
    LogMessage.CERTIFICATE_ERROR: "certificate",
    LogMessage.FRAME_TOO_LARGE: "too_large",
    LogMessage.PREMATURE_END: "not_video",
    LogMessage.SERVER_BUSY: "busy",
}
CAUSE_BY_TYPE: dict[type[Exception], str] = {
    av.error.HTTPUnauthorizedError: "wrong_password",
    av.error.HTTPForbiddenError: "wrong_password",
    av.error.HTTPNotFoundError: "wrong_path",
    av.error.HTTPBadRequestError: "wrong_path",
    av.error.ExitError: "no_answer",
    av.error.DecoderNotFoundError: "not_video",
}
CAUSE_BY_ERRNO = {
    errno.ECONNREFUSED: "refused",
    errno.EHOSTUNREACH: "unreachable",
    errno.EHOSTDOWN: "unreachable",
    errno.ENETUNREACH: "unreachable",
    errno.ETIMEDOUT: "no_answer",
    errno.ECONNRESET: "closed",
    errno.EPIPE: "closed",
    errno.EPROTONOSUPPORT: "transport",
    errno.ENOENT: "missing",
    errno.ENOTDIR: "missing",
    errno.EACCES: "forbidden",
    errno.EPERM: "forbidden",
    errno.EBUSY: "busy",
    errno.ENODEV: "unplugged",
    errno.ENXIO: "unplugged",
}
DETAIL_BY_CAUSE = {"certificate": "it isn't trusted, or has expired; give a self-signed one as `ca_file`"}
DEVICE_DETAIL_BY_CAUSE = {
    "missing": "plug the camera in; `edgegmm check --probe` lists the devices that are present",
    "forbidden": "add the user to the `video` group",
}
DEVICE_DETAIL_BY_ERRNO = {
    errno.ENOTTY: "it isn't a V4L2 camera",
    errno.EINVAL: "it doesn't support that `usb` format; `v4l2-ctl --list-formats-ext` lists its formats",
    errno.ENOSPC: "the USB bus has no bandwidth left; set `usb: {format: mjpeg}` or a smaller size",
}
NAME_MISMATCH_DETAIL = (
    "it is trusted, but was issued for a name other than this address; set `tls_server_name` to that name, which "
    "`openssl x509 -noout -subject -ext subjectAltName -in FILE` prints"
)
METADATA_NODE_DETAIL = "a USB camera has two device nodes, and only the first captures video"
DISCONNECT_DETAIL = "no video was sent; it may be restarting or have too many clients, or that isn't its RTSP port"


def map_open_error(error: av.error.FFmpegError, source: Source, ffmpeg_log: FFmpegLog) -> CaptureError:
    """As `map_error`, but FFmpeg raises an RTSP disconnect or an unknown status as invalid data or as EPERM."""
    mapped = map_error(error, source, ffmpeg_log)
    if source.type != "rtsp":
        return mapped
    if LogMessage.TRANSPORT_MISMATCH in ffmpeg_log:
        return CaptureError("transport", source.label)
    if failure := ffmpeg_log.find_rtsp_failure():
        if LogMessage.SERVER_BUSY in ffmpeg_log:
            return CaptureError("busy", source.label)
        if mapped.cause in ("not_video", "forbidden", "failed"):
            return CaptureError("failed", source.label, "it answered {} with status {}".format(*failure))
    if mapped.cause in ("not_video", "forbidden") and ffmpeg_log.has_only_rtsp_read_errors():
        return CaptureError("closed", source.label, DISCONNECT_DETAIL)
    return mapped


def map_error(error: Exception, source: Source, ffmpeg_log: FFmpegLog) -> CaptureError:
    if isinstance(error, CaptureError):
        return error
    error_number = getattr(error, "errno", None) or 0
    if source.type == "device":
        if LogMessage.NOT_CAPTURE_DEVICE in ffmpeg_log:
            return CaptureError("no_video", source.label, METADATA_NODE_DETAIL)
        if error_number in DEVICE_DETAIL_BY_ERRNO:
            return CaptureError("bad_source", source.label, DEVICE_DETAIL_BY_ERRNO[error_number])
    if LogMessage.CERTIFICATE_NAME_MISMATCH in ffmpeg_log:
        return CaptureError("certificate", source.label, NAME_MISMATCH_DETAIL)
    cause = (
        CAUSE_BY_TYPE.get(type(error))
        or CAUSE_BY_ERRNO.get(error_number)
        or next((cause for message, cause in CAUSE_BY_LOG_MESSAGE.items() if message in ffmpeg_log), None)
    )
    if cause:
        detail = (DEVICE_DETAIL_BY_CAUSE if source.type == "device" else DETAIL_BY_CAUSE).get(cause, "")
        return CaptureError(cause, source.label, detail)
    if isinstance(error, av.error.EOFError) and source.type != "file":
        return CaptureError("closed", source.label)
    if isinstance(error, av.error.InvalidDataError | av.error.EOFError):
        return CaptureError("not_video", source.label)
    if isinstance(error, av.error.FFmpegError):
        return CaptureError("failed", source.label, error.strerror or "")
    return CaptureError("failed", source.label, os.strerror(error_number) if error_number else type(error).__name__)
