//! How a process is kept to its GPUs: the variables that each vendor's runtime obeys.

use rollcall_schemas::model::{GpuCapability, Node, Unavailable};

use super::assignment::Assignment;

/// The GPUs that a process may use, as each vendor's runtime names them.
#[doc(hidden)]
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GpuSelection {
    /// UUIDs or indices, with commas between them. `None` if the node has no such cards, and empty
    /// if the process may use none of them.
    pub nvidia: Option<String>,
    /// The same for AMD's cards.
    pub amd: Option<String>,
}

impl GpuSelection {
    pub const NVIDIA_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
    pub const AMD_VARIABLE: &str = "ROCR_VISIBLE_DEVICES";

    /// The variables that keep a process to these GPUs.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let mut variables = Vec::new();
        if let Some(ids) = &self.nvidia {
            variables.push((Self::NVIDIA_VARIABLE, ids.clone()));
            // By default CUDA counts from the card that it takes for the fastest.
            if ids.starts_with(|c: char| c.is_ascii_digit()) {
                variables.push(("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into()));
            }
        }
        if let Some(ids) = &self.amd {
            variables.push((Self::AMD_VARIABLE, ids.clone()));
            variables.extend(self.within_rocms_cards(ids));
        }
        variables
    }

    /// HIP and OpenCL select among the cards that ROCm's runtime leaves, so a value that the process
    /// inherits would hide some of those. HIP obeys CUDA's variable too, and Ray and vLLM refuse to
    /// start if that differs from HIP's own.
    fn within_rocms_cards(&self, ids: &str) -> Vec<(&'static str, String)> {
        const HIP_VARIABLE: &str = "HIP_VISIBLE_DEVICES";

        if ids.is_empty() {
            return vec![(HIP_VARIABLE, self.nvidia.clone().unwrap_or_default())];
        }
        let indices = (0..ids.split(',').count()).map(|index| index.to_string());
        let all = indices.collect::<Vec<_>>().join(",");
        let mut variables = vec![
            (HIP_VARIABLE, all.clone()),
            ("GPU_DEVICE_ORDINAL", all.clone()),
        ];
        if self.nvidia.is_none() {
            variables.push((Self::NVIDIA_VARIABLE, all));
        }
        variables
    }
}

impl Assignment {
    /// The environment variable that tells the driver of the first of these GPUs which ones a
    /// process may use. [`Assignment::gpu_variables`] gives all that a process should get.
    pub fn gpu_variable(&self) -> &'static str {
        let first = self.gpus.first().and_then(|uuid| self.gpu_facts(uuid));
        if first.is_some_and(is_amd) {
            GpuSelection::AMD_VARIABLE
        } else {
            GpuSelection::NVIDIA_VARIABLE
        }
    }

    /// The environment variables that keep a process on this node to the GPUs with these UUIDs,
    /// which are some of [`Assignment::gpus`].
    pub fn gpu_variables(&self, uuids: &[String]) -> Vec<(&'static str, String)> {
        self.gpu_selection(uuids).variables()
    }

    #[doc(hidden)]
    pub fn gpu_selection(&self, uuids: &[String]) -> GpuSelection {
        let mut nvidia = Vec::new();
        let mut amd = Vec::new();
        for uuid in uuids {
            if self.gpu_facts(uuid).is_some_and(is_amd) {
                amd.push(uuid.clone());
            } else {
                nvidia.push(self.cuda_id(uuid));
            }
        }
        let has_cards_of = |vendor| cards_of(&self.node).iter().any(|gpu| is_of(gpu, vendor));
        GpuSelection {
            nvidia: (!nvidia.is_empty() || has_cards_of("nvidia")).then(|| nvidia.join(",")),
            amd: has_cards_of("amd").then(|| amd.join(",")),
        }
    }

    fn cuda_id(&self, uuid: &str) -> String {
        let position = self.gpus.iter().position(|own| own == uuid);
        match position.and_then(|position| self.gpu_indices.get(position)) {
            Some(index) => index.to_string(),
            None => uuid.to_owned(),
        }
    }
}

/// The index that means `gpu` to CUDA when that orders cards by their PCI addresses, if that is
/// certain. An AMD card is never selected by its index, which then only has to be known.
pub(crate) fn cuda_index(node: &Node, gpu: &GpuCapability) -> Option<u32> {
    // A batch system names its cards by index, and so does ROCm for some.
    if let Some(index) = gpu.uuid.as_deref().and_then(|uuid| uuid.parse().ok()) {
        return Some(index);
    }
    if is_amd(gpu) {
        return gpu.index;
    }

    // CUDA does not count a card that is lost, and counts in a way of its own under MIG.
    let gaps = &node.capability.as_ref()?.unavailable;
    let mut others = cards_of(node).iter().filter(|other| !is_amd(other));
    let is_in_order = |other: &GpuCapability| match (&other.pci_address, &gpu.pci_address) {
        (Some(its), Some(own)) => its.cmp(own) == other.index.cmp(&gpu.index),
        _ => true,
    };
    let is_certain = !gaps.iter().any(is_of_nvidias_cards)
        && others.all(|other| other.mig != Some(true) && is_in_order(other));
    gpu.index.filter(|_| is_certain)
}

/// An AMD tool that fails says nothing of NVIDIA's cards.
fn is_of_nvidias_cards(gap: &Unavailable) -> bool {
    let reason = gap.reason.as_deref().unwrap_or_default();
    gap.is_of_gpus() && !reason.starts_with("amd-smi") && !reason.starts_with("rocm-smi")
}

fn cards_of(node: &Node) -> &[GpuCapability] {
    match &node.capability {
        Some(capability) => &capability.gpus,
        None => &[],
    }
}

fn is_amd(gpu: &GpuCapability) -> bool {
    is_of(gpu, "amd")
}

fn is_of(gpu: &GpuCapability, vendor: &str) -> bool {
    gpu.vendor.as_deref() == Some(vendor)
}
