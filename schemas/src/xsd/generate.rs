//! Makes `rollcall.xsd` from the model.
//!
//! XSD 1.0 forbids a list of known children beside a wildcard. So every element is declared at the
//! top level and takes any children, laxly: known ones are checked, and unknown ones pass. Elements
//! that share a tag therefore share one declaration, whose documentation says which attribute
//! belongs where.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use crate::model::{Cluster, Document, PlacementReport};
use crate::xml::Element;
use crate::xml::description::{ElementDescription, ValueType};

const PREAMBLE: &str = r#"<?xml version="1.0"?>
<!-- Made from schemas/src/model by: ROLLCALL_BLESS=1 cargo test -p rollcall-schemas the_xsd_is_the_models -->
<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema" version="1">
  <xs:annotation>
    <xs:documentation>Rollcall's documents. Any attribute may be absent, which means unknown.</xs:documentation>
    <xs:documentation>Any element may gain attributes and children; readers skip those that they do not know.</xs:documentation>
  </xs:annotation>

  <xs:group name="children">
    <xs:sequence>
      <xs:any processContents="lax" minOccurs="0" maxOccurs="unbounded"/>
    </xs:sequence>
  </xs:group>

  <xs:simpleType name="words">
    <xs:list itemType="xs:string"/>
  </xs:simpleType>

  <xs:simpleType name="ids">
    <xs:restriction base="xs:token">
      <xs:pattern value="([0-9]+(-[0-9]+)?(,[0-9]+(-[0-9]+)?)*)?"/>
    </xs:restriction>
  </xs:simpleType>
"#;

/// The one declaration of all elements that have a tag.
struct Declaration<'a> {
    tag: &'static str,
    meanings: Vec<Meaning<'a>>,
}

/// What a tag means under some parents.
struct Meaning<'a> {
    element: &'a ElementDescription,
    /// The parents' tags. A root has none.
    parents: Vec<&'static str>,
}

struct AttributeDeclaration {
    value_type: ValueType,
    docs: Vec<String>,
}

/// Adds `element` and all that lies below it to the declarations.
fn gather<'a>(
    element: &'a ElementDescription,
    parent: Option<&'static str>,
    declarations: &mut Vec<Declaration<'a>>,
) {
    let tag = element.tag;
    let declaration = match declarations.iter().position(|known| known.tag == tag) {
        Some(index) => &mut declarations[index],
        None => declarations.push_mut(Declaration {
            tag,
            meanings: Vec::new(),
        }),
    };
    let meanings = &mut declaration.meanings;
    let meaning = match meanings
        .iter()
        .position(|known| known.element.doc == element.doc)
    {
        Some(index) => &mut meanings[index],
        None => meanings.push_mut(Meaning {
            element,
            parents: Vec::new(),
        }),
    };
    if let Some(parent) = parent
        && !meaning.parents.contains(&parent)
    {
        meaning.parents.push(parent);
    }
    for child in &element.children {
        gather(child, Some(tag), declarations);
    }
}

impl Meaning<'_> {
    fn heading(&self) -> String {
        if self.parents.is_empty() {
            "A root:".into()
        } else {
            format!("In {}:", self.parents.join(", "))
        }
    }

    fn doc(&self) -> String {
        let mut doc = self.heading() + &self.element.doc;
        let tags: Vec<&str> = self
            .element
            .children
            .iter()
            .map(|child| child.tag)
            .collect();
        if !tags.is_empty() {
            doc += &format!(" It may hold: {}.", tags.join(", "));
        }
        doc
    }
}

impl Declaration<'_> {
    /// The attributes of all meanings, by name.
    fn attributes(&self) -> BTreeMap<&'static str, AttributeDeclaration> {
        let mut by_name = BTreeMap::new();
        for meaning in &self.meanings {
            for attribute in &meaning.element.attributes {
                let declared = by_name
                    .entry(attribute.name)
                    .or_insert(AttributeDeclaration {
                        value_type: attribute.value_type,
                        docs: Vec::new(),
                    });
                assert_eq!(
                    declared.value_type, attribute.value_type,
                    "{} has two types on elements named {}",
                    attribute.name, self.tag
                );
                if self.meanings.len() > 1 {
                    declared.docs.push(meaning.heading() + attribute.doc);
                } else {
                    declared.docs.push(attribute.doc.into());
                }
            }
        }
        by_name
    }

    fn write(&self, out: &mut String) -> fmt::Result {
        let docs: Vec<String> = self.meanings.iter().map(Meaning::doc).collect();
        let has_text = self.meanings.iter().any(|meaning| meaning.element.has_text);
        let mixed = if has_text { r#" mixed="true""# } else { "" };

        writeln!(out)?;
        writeln!(out, r#"  <xs:element name="{}">"#, self.tag)?;
        write_annotation("    ", &docs, out)?;
        writeln!(out, "    <xs:complexType{mixed}>")?;
        writeln!(out, r#"      <xs:group ref="children"/>"#)?;
        for (name, attribute) in self.attributes() {
            attribute.write(name, out)?;
        }
        writeln!(out, r#"      <xs:anyAttribute processContents="skip"/>"#)?;
        writeln!(out, "    </xs:complexType>")?;
        writeln!(out, "  </xs:element>")
    }
}

impl AttributeDeclaration {
    fn write(&self, name: &str, out: &mut String) -> fmt::Result {
        write!(out, r#"      <xs:attribute name="{name}""#)?;
        if let Some(type_name) = type_name(self.value_type) {
            write!(out, r#" type="{type_name}""#)?;
        }
        writeln!(out, ">")?;
        write_annotation("        ", &self.docs, out)?;
        if let ValueType::OneOf(words) = self.value_type {
            writeln!(out, "        <xs:simpleType>")?;
            writeln!(out, r#"          <xs:restriction base="xs:token">"#)?;
            for word in words {
                writeln!(out, r#"            <xs:enumeration value="{word}"/>"#)?;
            }
            writeln!(out, "          </xs:restriction>")?;
            writeln!(out, "        </xs:simpleType>")?;
        }
        writeln!(out, "      </xs:attribute>")
    }
}

/// The type's name in the XSD. A choice of words has none, and is declared where it is used.
fn type_name(value_type: ValueType) -> Option<&'static str> {
    match value_type {
        ValueType::Text => Some("xs:string"),
        ValueType::Number(name) => Some(name),
        ValueType::Boolean => Some("xs:boolean"),
        ValueType::Words => Some("words"),
        ValueType::Ids => Some("ids"),
        ValueType::OneOf(_) => None,
    }
}

fn write_annotation(indent: &str, docs: &[String], out: &mut String) -> fmt::Result {
    writeln!(out, "{indent}<xs:annotation>")?;
    for doc in docs {
        let doc = doc.trim().replace('&', "&amp;").replace('<', "&lt;");
        writeln!(out, "{indent}  <xs:documentation>{doc}</xs:documentation>")?;
    }
    writeln!(out, "{indent}</xs:annotation>")
}

fn describe_root<T: Element>(tag: &'static str) -> ElementDescription {
    ElementDescription {
        tag,
        ..T::describe()
    }
}

fn generate() -> String {
    let roots = [
        describe_root::<Document>(Document::TAG),
        describe_root::<Cluster>(Cluster::TAG),
        describe_root::<PlacementReport>(PlacementReport::TAG),
    ];
    let mut declarations = Vec::new();
    for root in &roots {
        gather(root, None, &mut declarations);
    }
    let mut xsd = PREAMBLE.to_owned();
    for declaration in &declarations {
        declaration.write(&mut xsd).unwrap();
    }
    xsd + "</xs:schema>\n"
}

#[test]
fn the_xsd_is_the_models() {
    let xsd = generate();
    if std::env::var_os("ROLLCALL_BLESS").is_some() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/rollcall.xsd");
        std::fs::write(path, xsd).unwrap();
        return;
    }
    assert!(
        xsd == crate::XSD,
        "the model has changed; run: ROLLCALL_BLESS=1 cargo test -p rollcall-schemas the_xsd_is_the_models"
    );
}
