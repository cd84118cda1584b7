//! Makes the files in `json-schema/` from the types, and holds them against real events.

use std::{borrow::Cow, fs, path::PathBuf};

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde_json::{Value, json};

use crate::{
    AllocId, DeploymentId, Document, EvalId, Event, NodeId, Span, Timestamp, TokenId,
    injection::{FORMS, IGNORED, Injection},
};

const UUID: &str = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$";
const DURATION: &str = r"^\+?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$";

macro_rules! texts {
    ($($name:ident $schema:tt)*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

texts! {
    AllocId {"type": "string", "pattern": UUID}
    DeploymentId {"type": "string", "pattern": UUID}
    EvalId {"type": "string", "pattern": UUID}
    NodeId {"type": "string", "pattern": UUID}
    TokenId {"type": "string", "pattern": UUID}
    Timestamp {"type": "string", "format": "date-time"}
    Span {"type": "string", "pattern": DURATION, "description": "A duration, such as `30s` or `1h30m`."}
}

impl<T: JsonSchema> JsonSchema for Document<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

fn add_required(object: &mut Value, name: &str, schema: Value) {
    object["properties"][name] = schema;
    let required = object["required"].as_array().into_iter().flatten().cloned();
    object["required"] = required.chain([name.into()]).collect();
}

/// One of the definitions that `types` names, told apart by `type`.
fn flat_form(derived: &Value, title: &str, types: impl Iterator<Item = &'static str>) -> Value {
    let choices: Value = types.map(|name| json!({"$ref": format!("#/$defs/{name}")})).collect();
    json!({"$schema": derived["$schema"], "title": title, "type": "object", "oneOf": choices, "$defs": derived["$defs"]})
}

fn event_schema() -> Value {
    let mut derived =
        SchemaSettings::draft2020_12().for_serialize().into_generator().into_root_schema_for::<Event>().to_value();
    for name in Event::NAMES {
        add_required(&mut derived["$defs"][name], "type", json!({"const": name}));
    }
    let mut schema = flat_form(&derived, "An event in Drayman's log", Event::NAMES.iter().copied());
    let (index, text) = (json!({"$ref": "#/$defs/Index"}), json!({"type": "string"}));
    let only = |name: &str, value: &Value| json!({"properties": {name: value}, "required": [name]});
    add_required(&mut schema, "index", index.clone());
    add_required(&mut schema, "time", json!({"$ref": "#/$defs/Timestamp"}));
    add_required(&mut schema, "actor", text.clone());
    let cause = json!({"type": "object", "oneOf": [only("event", &index), only("request", &text)]});
    add_required(&mut schema, "cause", cause);
    schema
}

fn injection_schema() -> Value {
    let mut derived = SchemaSettings::draft2020_12().into_generator().into_root_schema_for::<Injection>().to_value();
    for (form, variant) in FORMS.iter().zip(derived["oneOf"].as_array().unwrap().clone()) {
        let mut object = variant["properties"][form.name].clone();
        add_required(&mut object, "type", json!({"const": form.name}));
        for name in IGNORED.iter().chain(form.output_only) {
            object["properties"][name] = json!({"description": "Ignored."});
        }
        (object["description"], object["additionalProperties"]) = (variant["description"].clone(), false.into());
        derived["$defs"][form.name] = object;
    }
    flat_form(&derived, "What may be sent on drayman.inject", FORMS.iter().map(|form| form.name))
}

fn path(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn validator(schema: Value) -> impl Fn(&Value) -> Result<(), String> {
    const PLACE: &str = "urn:drayman:schema";
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.enable_format_assertions();
    compiler.add_resource(PLACE, schema).unwrap();
    let root = compiler.compile(PLACE, &mut schemas).unwrap();
    move |value| schemas.validate(value, root).map_err(|error| format!("{value}: {error}"))
}

fn golden_events() -> Vec<Value> {
    let files = fs::read_dir(path("golden")).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|file| file.to_string_lossy().ends_with(".events.jsonl"));
    let text: String = files.map(|file| fs::read_to_string(file).unwrap()).collect();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn manual() -> String {
    fs::read_to_string(path("../../docs/events.md")).unwrap()
}

#[test]
fn the_files_are_what_the_types_give() {
    for (name, schema) in [("event", event_schema()), ("injection", injection_schema())] {
        let (file, text) = (path(&format!("json-schema/{name}.schema.json")), format!("{schema:#}\n"));
        if std::env::var_os("DRAYMAN_NEW_SCHEMAS").is_some() {
            fs::write(&file, &text).unwrap();
        }
        assert!(
            fs::read_to_string(&file).is_ok_and(|stored| stored == text),
            "{} is stale; run: DRAYMAN_NEW_SCHEMAS=1 cargo test -p drayman-events json_schema",
            file.display()
        );
    }
}

#[test]
fn every_golden_event_fits_and_none_does_without_one_of_its_fields() {
    let validate = validator(event_schema());
    let events = golden_events();
    assert!(events.len() >= Event::NAMES.len());
    for event in events {
        validate(&event).unwrap();
        for name in event.as_object().unwrap().keys() {
            let mut lacking = event.clone();
            lacking.as_object_mut().unwrap().remove(name);
            assert!(validate(&lacking).is_err(), "{name} is optional in {event}");
        }
    }
}

#[test]
fn a_logged_event_fits_the_injections_if_its_type_is_injectable() {
    let validate = validator(injection_schema());
    for event in golden_events() {
        let injectable = FORMS.iter().any(|form| event["type"] == form.name);
        assert_eq!(validate(&event).is_ok(), injectable, "{event}");
    }
    for wrong in [
        json!({"type": "NodeMetaSet", "node": "web-1", "key": "rack"}),
        json!({"type": "NodeMetaSet", "node": "web-1", "key": "rack", "value": 7}),
        json!({"type": "NodeReadmitted", "node": "web-1", "force": true}),
        json!({"type": "NodeDrainStarted", "node": "web-1", "deadline": "5 minutes"}),
    ] {
        assert!(validate(&wrong).is_err(), "{wrong}");
    }
}

#[test]
fn the_documented_payloads_fit() {
    let (validate, manual) = (validator(injection_schema()), manual());
    let payloads: Vec<_> =
        manual.lines().filter_map(|line| line.split_once(" drayman.inject '")?.1.strip_suffix('\'')).collect();
    assert!(payloads.len() >= 3);
    payloads.into_iter().for_each(|payload| validate(&serde_json::from_str(payload).unwrap()).unwrap());
}

#[test]
fn the_manual_has_a_row_for_every_event_and_every_injection() {
    let manual = manual();
    let assert_row = |heading: &str, name: &str| {
        let section = manual.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
        assert!(section.contains(&format!("\n| `{name}` |")), "{name} is missing under {heading:?} in docs/events.md");
    };
    Event::NAMES.iter().for_each(|name| assert_row("Event types", name));
    FORMS.iter().for_each(|form| assert_row("Injection", form.name));
}
