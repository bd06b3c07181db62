//! Reads one card from NVML. A call that fails costs only its field, unless the card is lost.

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{
    ComputeMode as NvmlComputeMode, EccCounter, MemoryError, TemperatureSensor,
};
use nvml_wrapper::enums::device::{SampleValue, UsedGpuMemory};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id;
use nvml_wrapper::{Device, Nvml};
use rollcall_schemas::model::ComputeMode;

use crate::gpu::number::fraction;
use crate::gpu::nvidia;
use crate::gpu::reading::{CardReading, Process, ProcessKind, model_name};

/// The reasons for slowing a card that mean something is amiss. The power cap is not among them,
/// because a card meets it in normal work.
const SLOWDOWNS: ThrottleReasons = ThrottleReasons::HW_SLOWDOWN
    .union(ThrottleReasons::HW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN)
    .union(ThrottleReasons::SW_THERMAL_SLOWDOWN);

/// The fields that are 0 for a card that needs no reset. Drivers from 570 on have the first, and
/// older ones the others.
const RESET_FIELDS: [FieldId; 3] = [
    FieldId(field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION),
    FieldId(field_id::NVML_FI_DEV_RESET_STATUS),
    FieldId(field_id::NVML_FI_DEV_DRAIN_AND_RESET_STATUS),
];

/// Reads all but the index that the card is shown with.
pub(super) fn read(nvml: &Nvml, index: u32) -> Result<CardReading, NvmlError> {
    let device = nvml.device_by_index(index)?;
    let uuid = device.uuid()?;
    if !nvidia::is_uuid(&uuid) {
        return Err(NvmlError::Unknown);
    }

    let mut calls = Calls::default();
    let is_split = calls
        .take(device.mig_mode())
        .is_some_and(|mode| mode.current == 1);
    let memory = needed(device.memory_info())?;
    let has_unified_memory = !is_split && matches!(memory, Err(NvmlError::NotSupported));
    let memory = calls.take(memory);
    let utilization = calls.take(device.utilization_rates());
    let model = calls.take(device.name());
    let pci = calls.take(device.pci_info());
    let slowdowns = calls.take(device.current_throttle_reasons());
    let errors = device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);

    let card = CardReading {
        uuid,
        index: None,
        model: model.as_deref().map(model_name),
        pci_address: pci.and_then(|pci| pci.bus_id.parse().ok()),
        is_split,
        has_unified_memory,
        drives_display: calls.take(device.is_display_active()) == Some(true),
        total_bytes: memory.as_ref().map(|memory| memory.total),
        free_bytes: memory.as_ref().map(|memory| memory.free),
        used_bytes: memory.as_ref().map(|memory| memory.used),
        busy: utilization.and_then(|rates| fraction(rates.gpu.into())),
        processes: processes(&device, &mut calls)?,
        celsius: calls
            .take(device.temperature(TemperatureSensor::Gpu))
            .map(f64::from),
        throttled: slowdowns.map(|reasons| reasons.intersects(SLOWDOWNS)),
        errors: calls.take(errors),
        compute_mode: calls.take(device.compute_mode()).and_then(compute_mode),
        needs_reset: asks_for_reset(&device) || calls.saw_reset_required,
    };
    if calls.saw_lost_card {
        return Err(NvmlError::GpuLost);
    }
    Ok(card)
}

/// Notes what the errors of single calls say of the whole card.
#[derive(Default)]
struct Calls {
    saw_lost_card: bool,
    saw_reset_required: bool,
}

impl Calls {
    fn take<T>(&mut self, result: Result<T, NvmlError>) -> Option<T> {
        self.saw_lost_card |= matches!(result, Err(NvmlError::GpuLost));
        self.saw_reset_required |= matches!(result, Err(NvmlError::ResetRequired));
        result.ok()
    }
}

/// Fails if the library lacks the function, as one from before driver 510 does. No card could be
/// handed out without it, so `nvidia-smi` must do the work.
fn needed<T>(result: Result<T, NvmlError>) -> Result<Result<T, NvmlError>, NvmlError> {
    match result {
        Err(error @ NvmlError::FailedToLoadSymbol(_)) => Err(error),
        other => Ok(other),
    }
}

/// The card's processes, each once. They are unknown if those that compute are.
fn processes(device: &Device<'_>, calls: &mut Calls) -> Result<Option<Vec<Process>>, NvmlError> {
    let Some(mut computing) = calls.take(needed(device.running_compute_processes())?) else {
        return Ok(None);
    };
    let mps_clients = calls.take(device.mps_running_compute_processes());
    for client in mps_clients.unwrap_or_default() {
        if !is_among(&client, &computing) {
            computing.push(client);
        }
    }
    let drawing = calls.take(device.running_graphics_processes());
    let drawing = drawing.unwrap_or_default();

    let mut processes = Vec::new();
    for info in &computing {
        if is_among(info, &drawing) {
            processes.push(process(info, ProcessKind::DrawsAndComputes));
        } else {
            processes.push(process(info, ProcessKind::Computes));
        }
    }
    for info in &drawing {
        if !is_among(info, &computing) {
            processes.push(process(info, ProcessKind::Draws));
        }
    }
    Ok(Some(processes))
}

/// A process of another container may have the id 0, which then says nothing.
fn is_among(process: &ProcessInfo, others: &[ProcessInfo]) -> bool {
    process.pid != 0 && others.iter().any(|other| other.pid == process.pid)
}

fn process(info: &ProcessInfo, kind: ProcessKind) -> Process {
    Process {
        pid: Some(info.pid).filter(|pid| *pid != 0),
        name: None,
        kind,
        memory_bytes: match info.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(bytes),
            UsedGpuMemory::Unavailable => None,
        },
    }
}

fn compute_mode(mode: NvmlComputeMode) -> Option<ComputeMode> {
    match mode {
        NvmlComputeMode::Default => None,
        NvmlComputeMode::Prohibited => Some(ComputeMode::Prohibited),
        NvmlComputeMode::ExclusiveProcess | NvmlComputeMode::ExclusiveThread => {
            Some(ComputeMode::Exclusive)
        }
    }
}

fn asks_for_reset(device: &Device<'_>) -> bool {
    let samples = device.field_values_for(&RESET_FIELDS).unwrap_or_default();
    let mut values = samples
        .into_iter()
        .filter_map(|sample| sample.ok()?.value.ok());
    values.any(|value| matches!(value, SampleValue::U32(1..) | SampleValue::U64(1..)))
}
