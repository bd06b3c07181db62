//! What is the same for NVIDIA's tool and for its libraries.

/// Where `nvidia-smi` is if PATH does not lead to it: under WSL2, and in the containers of some
/// clouds.
pub(super) const TOOL_DIRECTORIES: [&str; 2] = ["/usr/lib/wsl/lib", "/usr/local/nvidia/bin"];

pub(super) fn is_uuid(text: &str) -> bool {
    let Some(id) = text.strip_prefix("GPU-") else {
        return false;
    };
    id.len() < 64 && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}
