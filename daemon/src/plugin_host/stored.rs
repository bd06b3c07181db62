//! The source that reads the stored records again and again, because `rollcall bench` writes them too.

use std::sync::Arc;

use rollcall_schemas::Section;
use rollcall_schemas::model::Unavailable;

use super::baseline::{Baseline, HardwareRecord};
use super::history::History;
use super::store::{RecordCache, Store};
use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{Needs, ReadRequest, Source};

/// The records as they were last read.
#[derive(Debug, Clone, Default)]
pub(crate) struct Stored {
    pub(crate) histories: Vec<Arc<History>>,
    /// One for each directory whose record could be read.
    pub(crate) baselines: Vec<Option<Baseline>>,
    /// Why a history is missing.
    pub(crate) trouble: Option<Unavailable>,
}

#[derive(Default)]
pub(crate) struct Reader {
    histories: RecordCache<History>,
    hardware: RecordCache<HardwareRecord>,
}

impl Source for Reader {
    type Value = Stored;
    const NAME: &'static str = "benchmarks";
    const NEEDED_BY: Needs = &[
        (&[Section::Capability], max_age::SECOND),
        (&[Section::Status], max_age::SLOW),
    ];

    fn read(
        &mut self,
        _: &mut Files,
        request: &ReadRequest,
        stored: &mut Stored,
    ) -> Result<(), ReadError> {
        *stored = Stored::default();
        let settings = &request.settings;
        stored.histories = Store::of(settings).read_all(&mut self.histories, &mut stored.trouble);

        let mut hardware = Store::of(settings);
        // A home that hangs is not waited for twice.
        if stored.trouble.is_some() {
            hardware.skip_home();
        }
        let mut trouble = None;
        for record in hardware.read_all(&mut self.hardware, &mut trouble) {
            stored.baselines.push(record.baseline.clone());
        }
        stored.trouble = stored.trouble.take().or(trouble);
        Ok(())
    }
}
