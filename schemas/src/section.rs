//! The names of the sections that a client can ask for, and sets of them.

use std::fmt;

/// Defines [`Section`] from a list of variants and their names, in the order of a reply.
macro_rules! section_names {
    ($($variant:ident = $name:literal,)+) => {
        /// A part of a reply that can be switched on and off.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Section {
            $( #[doc = concat!("`", $name, "`")] $variant, )+
        }

        impl Section {
            const ALL: &[Self] = &[$(Self::$variant),+];

            /// The section's name in commands, which is also the tag of its element.
            pub const fn name(self) -> &'static str {
                match self {
                    $( Self::$variant => $name, )+
                }
            }
        }
    };
}

section_names! {
    Identity = "identity",
    Time = "time",
    Users = "users",
    Cpuinfo = "cpuinfo",
    Loadavg = "loadavg",
    Meminfo = "meminfo",
    Net = "net",
    Stat = "stat",
    Uptime = "uptime",
    Version = "version",
    Diskstats = "diskstats",
    Pressure = "pressure",
    Mounts = "mounts",
    Vmstat = "vmstat",
    Pids = "pids",
    Status = "status",
    Capability = "capability",
    Availability = "availability",
}

/// A set of sections.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Sections(u32);

impl Sections {
    /// No section.
    pub const NONE: Self = Self(0);
    /// Every section.
    pub const ALL: Self = Self::of(Section::ALL);
    /// The sections that say who is doing what: `pids` and `users`.
    pub const PERSONAL: Self = Self::of(&[Section::Pids, Section::Users]);
    /// The sections that are on after `init`.
    pub const DEFAULT: Self = Self::ALL.without(Self::PERSONAL);
    /// `status`, `capability` and `availability`.
    pub const ANSWERS: Self =
        Self::of(&[Section::Status, Section::Capability, Section::Availability]);
    const SYSTEM: Self = Self::of(&[Section::Identity, Section::Time, Section::Users]);
    const PROC: Self = Self::DEFAULT.without(Self::SYSTEM).without(Self::ANSWERS);
    const GROUPS: [(&str, Self); 3] = [
        ("system", Self::SYSTEM),
        ("proc", Self::PROC),
        ("all", Self::ALL),
    ];

    /// The set of the given sections.
    pub const fn of(mut sections: &[Section]) -> Self {
        // A `const fn` cannot use `for`.
        let mut bits = 0;
        while let [first, rest @ ..] = sections {
            bits |= 1 << *first as u32;
            sections = rest;
        }
        Self(bits)
    }

    /// The section or group with this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::names()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, sections)| sections)
    }

    /// Every name that [`Sections::named`] takes, with the sections that it stands for.
    pub fn names() -> impl Iterator<Item = (&'static str, Self)> {
        Self::ALL
            .iter()
            .map(|section| (section.name(), section.into()))
            .chain(Self::GROUPS)
    }

    /// The sections that are in either set.
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The sections of this set that are not in `other`.
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whether the sets share a section.
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether `section` is in the set.
    pub const fn contains(self, section: Section) -> bool {
        self.intersects(Self::of(&[section]))
    }

    /// The sections, in the order of a reply.
    pub fn iter(self) -> impl Iterator<Item = Section> {
        Section::ALL
            .iter()
            .copied()
            .filter(move |&section| self.contains(section))
    }
}

impl From<Section> for Sections {
    fn from(section: Section) -> Self {
        Self::of(&[section])
    }
}

impl fmt::Display for Sections {
    /// Writes the names with spaces between them, as a command takes them.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.iter().map(Section::name).collect();
        f.pad(&names.join(" "))
    }
}

impl fmt::Debug for Sections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}
