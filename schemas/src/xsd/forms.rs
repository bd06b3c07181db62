//! Checks that the XML and the JSON of a value are one tree, with the types that the XSD declares.

use std::fmt::Debug;

use roxmltree::Node as Xml;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::layout::Layout;
use crate::model::{Cluster, Document, PlacementReport};
use crate::xml::description::ElementDescription;
use crate::xml::{Element, read_document, write_document};

/// Finds the XSD's declaration of an `element` or an `attribute`, and checks that it is documented.
fn declaration<'a, 'input>(within: Xml<'a, 'input>, kind: &str, name: &str) -> Xml<'a, 'input> {
    let found = within
        .descendants()
        .find(|node| node.has_tag_name(kind) && node.attribute("name") == Some(name));
    let Some(found) = found else {
        panic!("the XSD lacks the {kind} {name}");
    };
    let is_documented = found
        .descendants()
        .any(|node| node.has_tag_name("documentation"));
    assert!(is_documented, "{name} is undocumented");
    found
}

/// Walks an element and its JSON side by side, and looks each attribute up in the XSD.
fn compare(description: &ElementDescription, xml: Xml<'_, '_>, json: &Json, xsd: Xml<'_, '_>) {
    let tag = xml.tag_name().name();
    let element = declaration(xsd, "element", tag);
    if let Json::String(text) = json {
        assert_eq!(xml.text(), Some(text.as_str()));
        return;
    }

    assert_eq!(xml.attributes().len(), description.attributes.len());
    for attribute in xml.attributes() {
        let name = attribute.name();
        let text = attribute.value();
        let expected = match declaration(element, "attribute", name).attribute("type") {
            None | Some("xs:string" | "ids") => text.into(),
            Some("words") => text.split(' ').collect(),
            Some(_) => serde_json::from_str::<Json>(text).unwrap(),
        };
        assert_eq!(json[name], expected, "{tag} {name}");
    }

    let children: Vec<_> = xml.children().filter(Xml::is_element).collect();
    assert_eq!(children.len(), description.children.len());
    for (child, child_description) in children.iter().zip(&description.children) {
        let one_or_list = &json[child_description.json_key];
        let child_json = one_or_list.get(0).unwrap_or(one_or_list);
        compare(child_description, *child, child_json, xsd);
    }

    let keys = description.attributes.len() + children.len() + usize::from(description.has_text);
    assert_eq!(json.as_object().unwrap().len(), keys, "{tag}");
}

fn check_forms<T>(tag: &'static str)
where
    T: Element + Serialize + DeserializeOwned + PartialEq + Debug,
{
    let xsd = roxmltree::Document::parse(crate::XSD).unwrap();
    let specimen = T::specimen();
    let json = serde_json::to_value(&specimen).unwrap();
    assert_eq!(serde_json::from_value::<T>(json.clone()).unwrap(), specimen);
    for layout in [Layout::Indented, Layout::Compact] {
        let mut xml = Vec::new();
        write_document(tag, &specimen, layout, &mut xml);
        assert_eq!(read_document::<T>(tag, &xml).unwrap(), specimen);
        let tree = roxmltree::Document::parse(str::from_utf8(&xml).unwrap()).unwrap();
        compare(&T::describe(), tree.root_element(), &json, xsd.root());
    }
}

#[test]
fn xml_and_json_are_one_tree_with_the_declared_types() {
    check_forms::<Document>(Document::TAG);
    check_forms::<Cluster>(Cluster::TAG);
    check_forms::<PlacementReport>(PlacementReport::TAG);
}
