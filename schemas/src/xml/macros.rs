//! One declaration gives an element its Rust type, its XML and JSON forms, and its XSD entry.

/// Declares elements.
///
/// ```text
/// /// A node's memory.
/// Memory [option] {
///     attributes {
///         /// The size, in bytes.
///         total_bytes: Option<u64>,
///     }
///     children {
///         banks: Vec<Bank> = "bank",
///     }
///     text {
///         /// A remark, for a person.
///         remark
///     }
/// }
/// ```
///
/// Each of the three blocks may be left out. An attribute has its field's name in both XML and
/// JSON. A child has its field's name in JSON, and the given tag in XML. The doc comments become
/// the XSD's documentation too, so they state meaning and unit.
///
/// The option `[nulls]` makes JSON write absent fields as `null`. The option `[rare]` makes JSON
/// leave out an empty list of this element.
macro_rules! elements {
    // Whether the element's option, which comes second if there is one, is the one named first.
    (@has_option nulls nulls) => { true };
    (@has_option rare rare) => { true };
    (@has_option $wanted:ident $($other:ident)?) => { false };

    ($(
        $(#[doc = $doc:literal])+
        $name:ident $([$option:ident])? {
            $(attributes {
                $( $(#[doc = $attribute_doc:literal])+ $attribute:ident: $attribute_type:ty, )+
            })?
            $(children {
                $( $(#[doc = $child_doc:literal])* $child:ident: $child_type:ty = $tag:literal, )+
            })?
            $(text { $(#[doc = $text_doc:literal])+ $text:ident })?
        }
    )+) => {$(
        $(#[doc = $doc])+
        #[derive(Debug, Clone, Default, PartialEq, serde::Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct $name {
            $($(
                $(#[doc = $attribute_doc])+
                pub $attribute: $attribute_type,
            )+)?
            $($(
                $(#[doc = $child_doc])*
                #[doc = concat!("`<", $tag, ">`")]
                pub $child: $child_type,
            )+)?
            $(
                $(#[doc = $text_doc])+
                pub $text: String,
            )?
        }

        impl $name {
            /// A value in which everything is unknown but what `fill` sets.
            pub fn with(fill: impl FnOnce(&mut Self)) -> Self {
                let mut value = Self::default();
                fill(&mut value);
                value
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;

                let writes_nulls = elements!(@has_option nulls $($option)?);
                let mut map = serializer.serialize_map(None)?;
                $($(
                    if writes_nulls || $crate::xml::Attribute::value(&self.$attribute).is_some() {
                        map.serialize_entry(stringify!($attribute), &self.$attribute)?;
                    }
                )+)?
                $($(
                    if writes_nulls || !$crate::xml::Children::is_omitted_from_json(&self.$child) {
                        map.serialize_entry(stringify!($child), &self.$child)?;
                    }
                )+)?
                $( map.serialize_entry(stringify!($text), &self.$text)?; )?
                map.end()
            }
        }

        impl $crate::xml::Element for $name {
            const OMIT_EMPTY_LIST: bool = elements!(@has_option rare $($option)?);

            fn write(&self, writer: &mut $crate::xml::Writer<'_>) {
                $($(
                    if let Some(value) = $crate::xml::Attribute::value(&self.$attribute) {
                        writer.attribute(concat!(" ", stringify!($attribute), "=\""), value);
                    }
                )+)?
                $($(
                    for child in $crate::xml::Children::items(&self.$child) {
                        $crate::xml::Element::write_as(child, $tag, writer);
                    }
                )+)?
                $( writer.text(&self.$text); )?
            }

            fn read<'a>(
                reader: &mut $crate::xml::Reader<'a>,
                tag: $crate::xml::Tag<'a>,
            ) -> Result<Self, $crate::xml::XmlError> {
                let mut element = Self::default();
                // An element without attributes leaves `_value` unused.
                tag.attributes(|name, _value| match name {
                    $($(
                        stringify!($attribute) => {
                            $crate::xml::Attribute::set(&mut element.$attribute, _value);
                        }
                    )+)?
                    _ => {}
                })?;
                loop {
                    // The text between the children is kept only if there is a field for it.
                    let text = None $( .or(Some(&mut element.$text)) )?;
                    let Some(child) = reader.child(&tag, text)? else {
                        return Ok(element);
                    };
                    match child.name() {
                        $($(
                            $tag => {
                                let item = $crate::xml::Element::read(reader, child)?;
                                $crate::xml::Children::add(&mut element.$child, item);
                            }
                        )+)?
                        _ => reader.skip(child)?,
                    }
                }
            }

            #[cfg(test)]
            fn describe() -> $crate::xml::description::ElementDescription {
                $crate::xml::description::ElementDescription {
                    doc: concat!($($doc,)+ $($($text_doc,)+)?).into(),
                    has_text: !concat!($(stringify!($text))?).is_empty(),
                    attributes: vec![$($(
                        <$attribute_type as $crate::xml::Attribute>::describe(
                            stringify!($attribute),
                            concat!($($attribute_doc),+),
                        ),
                    )+)?],
                    children: vec![$($(
                        <<$child_type as $crate::xml::Children>::Item>::describe()
                            .into_child($tag, stringify!($child), concat!($($child_doc),*)),
                    )+)?],
                    ..Default::default()
                }
            }

            #[cfg(test)]
            fn specimen() -> Self {
                let mut element = Self::default();
                $($( $crate::xml::Attribute::set_specimen(&mut element.$attribute); )+)?
                $($(
                    let child = $crate::xml::Element::specimen();
                    $crate::xml::Children::add(&mut element.$child, child);
                )+)?
                $( element.$text = $crate::xml::Element::specimen(); )?
                element
            }
        }
    )+};
}

/// Declares the type of an attribute whose value is one of a few words.
macro_rules! keywords {
    (
        $(#[$meta:meta])+
        $name:ident { $( $(#[$variant_meta:meta])+ $variant:ident = $word:literal, )+ }
    ) => {
        $(#[$meta])+
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $(
                $(#[$variant_meta])+
                #[serde(rename = $word)]
                $variant,
            )+
        }

        impl $name {
            /// Every value that this release knows.
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$( Self::$variant ),+];

            /// The word that stands for this value in XML and JSON.
            pub fn as_str(self) -> &'static str {
                match self {
                    $( Self::$variant => $word, )+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl $crate::xml::Value for $name {
            #[cfg(test)]
            const TYPE: $crate::xml::description::ValueType =
                $crate::xml::description::ValueType::OneOf(&[$($word),+]);

            fn write(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(self.as_str().as_bytes());
            }

            fn parse(text: &str) -> Option<Self> {
                match text.trim() {
                    $( $word => Some(Self::$variant), )+
                    _ => None,
                }
            }
        }
    };
}
