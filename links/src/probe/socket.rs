//! What the kernel knows of a TCP connection, and how fast it may send.

use std::io;
use std::mem::offset_of;
use std::net::TcpStream;
use std::os::fd::AsRawFd;

/// The connection's counters and sizes.
#[allow(unsafe_code)]
pub(super) fn tcp_info(stream: &TcpStream) -> io::Result<libc::tcp_info> {
    // SAFETY: the struct holds only integers.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let mut length = size_of_val(&info) as libc::socklen_t;
    let place = (&raw mut info).cast();
    let descriptor = stream.as_raw_fd();
    // SAFETY: the kernel writes at most `length` bytes there.
    if unsafe {
        libc::getsockopt(
            descriptor,
            libc::SOL_TCP,
            libc::TCP_INFO,
            place,
            &mut length,
        )
    } != 0
    {
        return Err(io::Error::last_os_error());
    }
    if length as usize <= offset_of!(libc::tcp_info, tcpi_data_segs_out) {
        return Err(io::Error::other(
            "its kernel counts no TCP segments, as Linux 4.6 does",
        ));
    }
    Ok(info)
}

/// Makes the kernel spread the connection's packets evenly, at no more than this rate.
#[allow(unsafe_code)]
pub(super) fn limit_rate(stream: &TcpStream, bytes_per_s: u32) -> io::Result<()> {
    let value = (&raw const bytes_per_s).cast();
    let length = size_of_val(&bytes_per_s) as libc::socklen_t;
    let option = libc::SO_MAX_PACING_RATE;
    // SAFETY: the kernel reads `length` bytes there.
    if unsafe { libc::setsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, option, value, length) } != 0
    {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
