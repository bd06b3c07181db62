//! What the model says of itself. The tests make `rollcall.xsd` from these descriptions.

/// The type of an attribute's value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ValueType {
    Text,
    /// A number, with the name of its type in XSD.
    Number(&'static str),
    Boolean,
    Words,
    Ids,
    OneOf(&'static [&'static str]),
}

impl ValueType {
    /// The text of some value of this type.
    pub(crate) fn specimen(self) -> &'static str {
        match self {
            Self::Text => "a \"b\"\t<c>",
            Self::Number("xs:double") => "1.25",
            Self::Number(_) => "1",
            Self::Boolean => "true",
            Self::Words => "a b",
            Self::Ids => "0-3,8",
            Self::OneOf(words) => words[0],
        }
    }
}

pub(crate) struct AttributeDescription {
    pub(crate) name: &'static str,
    pub(crate) value_type: ValueType,
    pub(crate) doc: &'static str,
}

/// An element as it appears under one parent.
#[derive(Default)]
pub(crate) struct ElementDescription {
    pub(crate) tag: &'static str,
    pub(crate) json_key: &'static str,
    pub(crate) doc: String,
    pub(crate) has_text: bool,
    pub(crate) attributes: Vec<AttributeDescription>,
    pub(crate) children: Vec<ElementDescription>,
}

impl ElementDescription {
    /// Adds what the parent says of this child: its names, and a comment that goes before its own.
    pub(crate) fn into_child(
        mut self,
        tag: &'static str,
        json_key: &'static str,
        doc: &str,
    ) -> Self {
        self.tag = tag;
        self.json_key = json_key;
        self.doc.insert_str(0, doc);
        self
    }
}
