//! The fields of events, from the JSON Schemas that their types generate.

use drayman_harness::surface::Surface;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// A program may rely on a field being there, and not being null.
    Output,
    /// A program may rely on a field being taken, and on leaving one out.
    Input,
}

struct Walk<'a> {
    root: &'a Value,
    direction: Direction,
    surface: &'a mut Surface,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// `root` is one of several events, and may have fields that all of them share.
pub fn describe(root: &Value, kind: &str, direction: Direction, surface: &mut Surface) {
    let mut walk = Walk { root, direction, surface };
    walk.fields(kind, root);
    for choice in list(&root["oneOf"]) {
        let event = walk.forms(choice)[0];
        walk.fields(&format!("{kind} {}", event["properties"]["type"]["const"].as_str().unwrap()), event);
    }
}

impl<'a> Walk<'a> {
    /// The plain schemas that this one is a choice of.
    fn forms(&self, schema: &'a Value) -> Vec<&'a Value> {
        if let Some(place) = schema["$ref"].as_str() {
            return self.forms(self.root.pointer(&place[1..]).unwrap());
        }
        let choices = [&schema["oneOf"], &schema["anyOf"]].into_iter().flat_map(list);
        let own =
            (schema.get("oneOf").or(schema.get("anyOf")).is_none() || schema.get("type").is_some()).then_some(schema);
        own.into_iter().chain(choices.flat_map(|choice| self.forms(choice))).collect()
    }

    fn fields(&mut self, place: &str, object: &'a Value) {
        for (name, schema) in object["properties"].as_object().into_iter().flatten() {
            let is_required = list(&object["required"]).iter().any(|required| required == name);
            let is_null = |form: &&Value| form["type"] == "null" || list(&form["type"]).contains(&"null".into());
            match self.direction {
                Direction::Output if is_required && !self.forms(schema).iter().any(is_null) => {
                    self.surface.add(place, format!("{name}:always"))
                }
                Direction::Output if is_required => self.surface.add(place, format!("{name}:present")),
                Direction::Input if !is_required => self.surface.add(place, format!("{name}:optional")),
                Direction::Output | Direction::Input => {}
            }
            self.member(place, name, schema);
        }
        if object["additionalProperties"].is_object() {
            self.member(place, "*", &object["additionalProperties"]);
        }
    }

    fn member(&mut self, place: &str, name: &str, schema: &'a Value) {
        for form in self.forms(schema) {
            let types = list(&form["type"]).iter().chain([&form["type"]]).filter_map(Value::as_str);
            types.filter(|kind| *kind != "null").for_each(|kind| self.surface.add(place, format!("{name}:{kind}")));
            let values = list(&form["enum"]).iter().chain([&form["const"]]).filter_map(Value::as_str);
            values.for_each(|value| self.surface.add(place, format!("{name}={value}")));
            for item in list(&form["prefixItems"]).iter().chain(form.get("items")) {
                self.member(place, &format!("{name}[]"), item);
            }
            self.fields(&format!("{place}.{name}"), form);
        }
    }
}
