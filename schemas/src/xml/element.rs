//! One declaration gives an element its Rust type, its XML and JSON forms, and its XSD entry.

use std::sync::Arc;

use crate::xml::{Reader, Tag, Writer, XmlError};

/// What stands between an element's angle brackets and inside it. The parent chooses the tag.
pub(crate) trait Element: Sized {
    /// Whether JSON leaves out an empty list of these.
    const OMIT_EMPTY_LIST: bool = false;

    fn write(&self, writer: &mut Writer<'_>);
    fn read<'a>(reader: &mut Reader<'a>, tag: Tag<'a>) -> Result<Self, XmlError>;

    #[cfg(test)]
    fn describe(entry: &mut crate::xsd::Entry);
    /// A value in which nothing is absent.
    #[cfg(test)]
    fn specimen() -> Self;
}

impl Element for String {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.text(self);
    }

    fn read<'a>(reader: &mut Reader<'a>, tag: Tag<'a>) -> Result<Self, XmlError> {
        let mut text = String::new();
        while let Some(child) = reader.child(&tag, Some(&mut text))? {
            reader.skip(child)?;
        }
        Ok(text)
    }

    #[cfg(test)]
    fn describe(entry: &mut crate::xsd::Entry) {
        entry.has_text = true;
    }

    #[cfg(test)]
    fn specimen() -> Self {
        "some <text>".into()
    }
}

impl<T: Element> Element for Arc<T> {
    fn write(&self, writer: &mut Writer<'_>) {
        T::write(self, writer);
    }

    fn read<'a>(reader: &mut Reader<'a>, tag: Tag<'a>) -> Result<Self, XmlError> {
        T::read(reader, tag).map(Arc::new)
    }

    #[cfg(test)]
    fn describe(entry: &mut crate::xsd::Entry) {
        T::describe(entry);
    }

    #[cfg(test)]
    fn specimen() -> Self {
        Arc::new(T::specimen())
    }
}

/// A field that holds the children with one tag: an `Option` or a `Vec`.
pub(crate) trait Children {
    type Item: Element;

    fn items(&self) -> &[Self::Item];
    fn add(&mut self, item: Self::Item);
    fn is_omitted_from_json(&self) -> bool;
}

impl<T: Element> Children for Option<T> {
    type Item = T;

    fn items(&self) -> &[T] {
        self.as_slice()
    }

    fn add(&mut self, item: T) {
        *self = Some(item);
    }

    fn is_omitted_from_json(&self) -> bool {
        self.is_none()
    }
}

impl<T: Element> Children for Vec<T> {
    type Item = T;

    fn items(&self) -> &[T] {
        self
    }

    fn add(&mut self, item: T) {
        self.push(item);
    }

    fn is_omitted_from_json(&self) -> bool {
        T::OMIT_EMPTY_LIST && self.is_empty()
    }
}

/// Declares elements. Doc comments are also the XSD's documentation, so they state meaning and unit.
///
/// After the name, `[nulls]` makes JSON spell absent fields as `null`, and `[rare]` makes it leave out an
/// empty list of the element.
macro_rules! elements {
    (@has $wanted:ident) => { false };
    (@has nulls nulls) => { true };
    (@has rare rare) => { true };
    (@has $wanted:ident $other:ident) => { false };
    ($(
        $(#[doc = $doc:literal])+
        $name:ident $([$option:ident])? {
            $(attributes { $( $(#[doc = $attribute_doc:literal])+ $attribute:ident: $attribute_type:ty, )+ })?
            $(children { $( $(#[doc = $child_doc:literal])* $child:ident: $child_type:ty = $tag:literal, )+ })?
            $(text { $(#[doc = $text_doc:literal])+ $text:ident })?
        }
    )+) => {$(
        $(#[doc = $doc])+
        #[derive(Debug, Clone, Default, PartialEq, serde::Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct $name {
            $($( $(#[doc = $attribute_doc])+ pub $attribute: $attribute_type, )+)?
            $($( $(#[doc = $child_doc])* #[doc = concat!("`<", $tag, ">`")] pub $child: $child_type, )+)?
            $( $(#[doc = $text_doc])+ pub $text: String, )?
        }

        impl $name {
            /// A value in which all is unknown but what `fill` sets.
            pub fn with(fill: impl FnOnce(&mut Self)) -> Self {
                let mut value = Self::default();
                fill(&mut value);
                value
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                let nulls = elements!(@has nulls $($option)?);
                let mut map = serializer.serialize_map(None)?;
                $($( if nulls || $crate::value::Attribute::value(&self.$attribute).is_some() {
                    map.serialize_entry(stringify!($attribute), &self.$attribute)?;
                } )+)?
                $($( if nulls || !$crate::element::Children::is_omitted_from_json(&self.$child) {
                    map.serialize_entry(stringify!($child), &self.$child)?;
                } )+)?
                $( map.serialize_entry(stringify!($text), &self.$text)?; )?
                map.end()
            }
        }

        impl $crate::element::Element for $name {
            const OMIT_EMPTY_LIST: bool = elements!(@has rare $($option)?);

            fn write(&self, writer: &mut $crate::xml::Writer<'_>) {
                $($( if let Some(value) = $crate::value::Attribute::value(&self.$attribute) {
                    writer.attribute(concat!(" ", stringify!($attribute), "=\""), value);
                } )+)?
                $($( for child in $crate::element::Children::items(&self.$child) {
                    writer.element($tag, child);
                } )+)?
                $( writer.text(&self.$text); )?
            }

            fn read<'a>(
                reader: &mut $crate::xml::Reader<'a>,
                tag: $crate::xml::Tag<'a>,
            ) -> Result<Self, $crate::xml::XmlError> {
                let mut this = Self::default();
                tag.attributes(|name, _text| match name {
                    $($( stringify!($attribute) => $crate::value::Attribute::set(&mut this.$attribute, _text), )+)?
                    _ => {}
                })?;
                while let Some(child) = reader.child(&tag, None $(.or(Some(&mut this.$text)))?)? {
                    match child.name() {
                        $($( $tag => {
                            let item = $crate::element::Element::read(reader, child)?;
                            $crate::element::Children::add(&mut this.$child, item);
                        } )+)?
                        _ => reader.skip(child)?,
                    }
                }
                Ok(this)
            }

            #[cfg(test)]
            fn describe(entry: &mut $crate::xsd::Entry) {
                entry.document(concat!($($doc),+));
                $($( entry.attribute::<$attribute_type>(stringify!($attribute), concat!($($attribute_doc),+)); )+)?
                $($( entry.child::<$child_type>($tag, stringify!($child), concat!($($child_doc),*)); )+)?
                $( entry.has_text = true; entry.document(concat!($($text_doc),+)); )?
            }

            #[cfg(test)]
            fn specimen() -> Self {
                let mut this = Self::default();
                $($( $crate::value::set_specimen(&mut this.$attribute); )+)?
                $($( $crate::element::Children::add(&mut this.$child, $crate::element::Element::specimen()); )+)?
                $( this.$text = $crate::element::Element::specimen(); )?
                this
            }
        }
    )+};
}

/// Declares the sections of a reply: elements that can also say what they could not read.
macro_rules! sections {
    ($(
        $(#[doc = $doc:literal])+
        $name:ident { $(attributes $attributes:tt)? $(children { $($children:tt)+ })? }
    )+) => {$(
        elements! {
            $(#[doc = $doc])+
            $name {
                $(attributes $attributes)?
                children {
                    $($($children)+)?
                    unavailable: Vec<$crate::model::Unavailable> = "unavailable",
                }
            }
        }

        impl From<$crate::model::Unavailable> for $name {
            fn from(gap: $crate::model::Unavailable) -> Self {
                Self::with(|section| section.unavailable.push(gap))
            }
        }
    )+};
}

/// Declares an attribute that is one of a few words.
macro_rules! keywords {
    (
        $(#[$meta:meta])+
        $name:ident { $( $(#[$variant_meta:meta])+ $variant:ident = $word:literal, )+ }
    ) => {
        $(#[$meta])+
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $( $(#[$variant_meta])+ #[serde(rename = $word)] $variant, )+
        }

        impl $name {
            /// The word that stands in XML and JSON.
            pub fn as_str(self) -> &'static str {
                match self { $( Self::$variant => $word, )+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl $crate::value::Value for $name {
            #[cfg(test)]
            const XSD: $crate::xsd::Type = $crate::xsd::Type::OneOf(&[$($word),+]);

            fn write(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(self.as_str().as_bytes());
            }

            fn parse(text: &str) -> Option<Self> {
                match text.trim() { $( $word => Some(Self::$variant), )+ _ => None }
            }
        }
    };
}
