//! Lets a job's surveys of `ssh://` hosts use the connections that will carry the job.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use rollcall_collector::{AgentStream, Logins};
use rollcall_launcher::{ByteStream, Pool, Route};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(crate) fn logins_through(pool: &Pool) -> Logins {
    let pool = pool.clone();
    Logins::new(move |target| {
        let pool = pool.clone();
        Box::pin(async move {
            let stream = pool.open_samples(&Route::Ssh(target)).await?;
            Ok(Box::new(Samples(stream)) as Box<dyn AgentStream>)
        })
    })
}

/// The launcher's stream, as the collector takes it. Neither crate knows the other.
struct Samples(ByteStream);

impl AgentStream for Samples {
    fn last_words(&mut self) -> Pin<Box<dyn Future<Output = Option<String>> + Send + '_>> {
        Box::pin(std::future::ready(self.0.last_words()))
    }
}

impl AsyncRead for Samples {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Samples {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
