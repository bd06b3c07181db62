//! Makes `rollcall.xsd` from the model, and holds the model, the XSD and the JSON together.
//!
//! XSD 1.0 forbids a list of known children beside a wildcard, so every element is declared at the top
//! level and takes any children, laxly: known ones are checked, and unknown ones pass. Elements that share a
//! tag therefore share one declaration, whose documentation says which attribute belongs where.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::Value as Json;

use crate::element::{Children, Element};
use crate::model::{Cluster, Document, PlacementReport};
use crate::value::{Attribute, Value};
use crate::xml::{Layout, read_document, write_document};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Type {
    Text,
    Number(&'static str),
    Boolean,
    Words,
    Ids,
    OneOf(&'static [&'static str]),
}

impl Type {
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

    fn name(self) -> Option<&'static str> {
        match self {
            Self::Text => Some("xs:string"),
            Self::Number(name) => Some(name),
            Self::Boolean => Some("xs:boolean"),
            Self::Words => Some("words"),
            Self::Ids => Some("ids"),
            Self::OneOf(_) => None,
        }
    }
}

/// What the model says of an element in one place.
#[derive(Default)]
pub(crate) struct Entry {
    tag: &'static str,
    json_key: &'static str,
    doc: String,
    pub(crate) has_text: bool,
    attributes: Vec<(&'static str, Type, &'static str)>,
    children: Vec<Entry>,
}

impl Entry {
    fn of<T: Element>(tag: &'static str, json_key: &'static str, doc: &str) -> Self {
        let mut entry = Self {
            tag,
            json_key,
            doc: doc.into(),
            ..Self::default()
        };
        T::describe(&mut entry);
        entry
    }

    pub(crate) fn document(&mut self, doc: &str) {
        self.doc.push_str(doc);
    }

    pub(crate) fn attribute<A: Attribute>(&mut self, name: &'static str, doc: &'static str) {
        self.attributes.push((name, A::Value::XSD, doc));
    }

    pub(crate) fn child<C: Children>(
        &mut self,
        tag: &'static str,
        json_key: &'static str,
        doc: &str,
    ) {
        self.children.push(Self::of::<C::Item>(tag, json_key, doc));
    }
}

/// An element's entry, and the tags of the parents that hold it.
type Use<'a> = (&'a Entry, Vec<&'static str>);

fn gather<'a>(entry: &'a Entry, parent: Option<&'static str>, tags: &mut Vec<Vec<Use<'a>>>) {
    let place = tags
        .iter()
        .position(|uses| uses[0].0.tag == entry.tag)
        .unwrap_or(tags.len());
    tags.resize_with(tags.len().max(place + 1), Vec::new);
    match tags[place]
        .iter_mut()
        .find(|(known, _)| known.doc == entry.doc)
    {
        Some((_, parents)) if parents.iter().any(|known| Some(*known) == parent) => {}
        Some((_, parents)) => parents.extend(parent),
        None => tags[place].push((entry, parent.into_iter().collect())),
    }
    entry
        .children
        .iter()
        .for_each(|child| gather(child, Some(entry.tag), tags));
}

fn annotation(indent: &str, docs: &[String]) -> String {
    let escaped = |doc: &String| doc.trim().replace('&', "&amp;").replace('<', "&lt;");
    let lines = docs.iter().map(|doc| {
        format!(
            "{indent}  <xs:documentation>{}</xs:documentation>\n",
            escaped(doc)
        )
    });
    format!(
        "{indent}<xs:annotation>\n{}{indent}</xs:annotation>\n",
        lines.collect::<String>()
    )
}

fn declare(uses: &[Use<'_>], out: &mut String) -> std::fmt::Result {
    let mut docs = Vec::new();
    let mut attributes: BTreeMap<&str, (Type, Vec<String>)> = BTreeMap::new();
    for (entry, parents) in uses {
        let place = if parents.is_empty() {
            "A root:".into()
        } else {
            format!("In {}:", parents.join(", "))
        };
        let tags: Vec<_> = entry.children.iter().map(|child| child.tag).collect();
        let holds = if tags.is_empty() {
            String::new()
        } else {
            format!(" It may hold: {}.", tags.join(", "))
        };
        docs.push(format!("{place}{}{holds}", entry.doc));
        for &(name, kind, doc) in &entry.attributes {
            let shared = attributes.entry(name).or_insert((kind, Vec::new()));
            assert_eq!(
                shared.0, kind,
                "{name} has two types on elements named {}",
                entry.tag
            );
            shared.1.push(if uses.len() > 1 {
                format!("{place}{doc}")
            } else {
                doc.into()
            });
        }
    }
    let mixed = if uses.iter().any(|(entry, _)| entry.has_text) {
        " mixed=\"true\""
    } else {
        ""
    };
    write!(
        out,
        "\n  <xs:element name=\"{}\">\n{}",
        uses[0].0.tag,
        annotation("    ", &docs)
    )?;
    writeln!(
        out,
        "    <xs:complexType{mixed}>\n      <xs:group ref=\"children\"/>"
    )?;
    for (name, (kind, docs)) in attributes {
        let named = kind
            .name()
            .map(|name| format!(" type=\"{name}\""))
            .unwrap_or_default();
        write!(
            out,
            "      <xs:attribute name=\"{name}\"{named}>\n{}",
            annotation("        ", &docs)
        )?;
        if let Type::OneOf(words) = kind {
            writeln!(
                out,
                "        <xs:simpleType>\n          <xs:restriction base=\"xs:token\">"
            )?;
            words.iter().try_for_each(|word| {
                writeln!(out, "            <xs:enumeration value=\"{word}\"/>")
            })?;
            writeln!(out, "          </xs:restriction>\n        </xs:simpleType>")?;
        }
        writeln!(out, "      </xs:attribute>")?;
    }
    writeln!(
        out,
        "      <xs:anyAttribute processContents=\"skip\"/>\n    </xs:complexType>\n  </xs:element>"
    )
}

const PREAMBLE: &str = r#"<?xml version="1.0"?>
<!-- Made from schemas/src/model by: ROLLCALL_BLESS=1 cargo test -p rollcall-schemas xsd -->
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

fn roots() -> [Entry; 3] {
    [
        Entry::of::<Document>(Document::TAG, "", ""),
        Entry::of::<Cluster>(Cluster::TAG, "", ""),
        Entry::of::<PlacementReport>(PlacementReport::TAG, "", ""),
    ]
}

#[test]
fn the_xsd_is_the_models() {
    let roots = roots();
    let mut tags = Vec::new();
    roots.iter().for_each(|root| gather(root, None, &mut tags));
    let mut xsd = PREAMBLE.to_owned();
    tags.iter()
        .for_each(|uses| declare(uses, &mut xsd).unwrap());
    xsd.push_str("</xs:schema>\n");
    if std::env::var_os("ROLLCALL_BLESS").is_some() {
        return std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/rollcall.xsd"), xsd).unwrap();
    }
    assert!(
        xsd == crate::XSD,
        "the model has changed; run: ROLLCALL_BLESS=1 cargo test -p rollcall-schemas xsd"
    );
}

/// Walks an element and its JSON side by side, and looks each attribute up in the XSD file.
fn compare(
    entry: &Entry,
    xml: roxmltree::Node<'_, '_>,
    json: &Json,
    xsd: &roxmltree::Document<'_>,
) {
    fn named<'a, 'i>(
        within: roxmltree::Node<'a, 'i>,
        kind: &str,
        name: &str,
    ) -> roxmltree::Node<'a, 'i> {
        let mut found = within
            .descendants()
            .filter(|n| n.has_tag_name(kind) && n.attribute("name") == Some(name));
        let declaration = found
            .next()
            .unwrap_or_else(|| panic!("the XSD lacks the {kind} {name}"));
        assert!(
            declaration
                .descendants()
                .any(|n| n.has_tag_name("documentation")),
            "{name} is undocumented"
        );
        declaration
    }
    let declaration = named(xsd.root(), "element", xml.tag_name().name());
    if let Json::String(text) = json {
        return assert_eq!(xml.text(), Some(text.as_str()));
    }
    assert_eq!(xml.attributes().len(), entry.attributes.len());
    for attribute in xml.attributes() {
        let (name, text) = (attribute.name(), attribute.value());
        let expected = match named(declaration, "attribute", name).attribute("type") {
            None | Some("xs:string" | "ids") => text.into(),
            Some("words") => text.split(' ').collect(),
            Some(_) => serde_json::from_str::<Json>(text).unwrap(),
        };
        assert_eq!(json[name], expected, "{} {name}", entry.tag);
    }
    let children: Vec<_> = xml.children().filter(roxmltree::Node::is_element).collect();
    assert_eq!(children.len(), entry.children.len());
    for (child, entry) in children.iter().zip(&entry.children) {
        let json = &json[entry.json_key];
        compare(entry, *child, json.get(0).unwrap_or(json), xsd);
    }
    let keys = entry.attributes.len() + children.len() + usize::from(entry.has_text);
    assert_eq!(json.as_object().unwrap().len(), keys, "{}", entry.tag);
}

fn check_forms<T>(entry: &Entry)
where
    T: Element + serde::Serialize + serde::de::DeserializeOwned + PartialEq + std::fmt::Debug,
{
    let specimen = T::specimen();
    let json = serde_json::to_value(&specimen).unwrap();
    assert_eq!(serde_json::from_value::<T>(json.clone()).unwrap(), specimen);
    for layout in [Layout::Indented, Layout::Compact] {
        let mut xml = Vec::new();
        write_document(entry.tag, &specimen, layout, &mut xml);
        assert_eq!(read_document::<T>(entry.tag, &xml).unwrap(), specimen);
        let tree = roxmltree::Document::parse(str::from_utf8(&xml).unwrap()).unwrap();
        compare(
            entry,
            tree.root_element(),
            &json,
            &roxmltree::Document::parse(crate::XSD).unwrap(),
        );
    }
}

#[test]
fn xml_and_json_are_one_tree_with_the_declared_types() {
    let [document, cluster, placement] = roots();
    check_forms::<Document>(&document);
    check_forms::<Cluster>(&cluster);
    check_forms::<PlacementReport>(&placement);
}
