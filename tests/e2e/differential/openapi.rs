//! Holds docs/openapi.json to the gateway's routes and to its real answers.

use std::{collections::BTreeSet, fs};

use serde_json::Value;

use super::{guide::Exchange, repository};

const LOCATION: &str = "file:///openapi.json";

fn description() -> Value {
    fs::read_to_string(repository("docs/openapi.json")).unwrap().parse().unwrap()
}

/// The description leaves room for fields of later releases. Today's must all be in it.
fn close_objects(schema: &mut Value) {
    match schema {
        Value::Object(members) => {
            members.values_mut().for_each(close_objects);
            if members.contains_key("properties") && members.contains_key("type") {
                members.entry("additionalProperties").or_insert(false.into());
            }
        }
        Value::Array(items) => items.iter_mut().for_each(close_objects),
        _ => {}
    }
}

/// The longest that fits.
fn pattern_of<'a>(description: &'a Value, path: &str) -> Option<&'a String> {
    let path = path.split('?').next()?;
    let fits = |pattern: &&String| match pattern.split_once("{id}") {
        Some((before, after)) => path.strip_prefix(before).is_some_and(|rest| rest.ends_with(after)),
        None => *pattern == path,
    };
    description["paths"].as_object()?.keys().filter(fits).max_by_key(|pattern| (!pattern.contains('{'), pattern.len()))
}

fn innermost(error: &boon::ValidationError) -> Vec<String> {
    if error.causes.is_empty() {
        return vec![format!("{} {}", error.instance_location, error.kind)];
    }
    error.causes.iter().flat_map(innermost).collect()
}

pub fn violations(exchanges: &[Exchange]) -> Vec<String> {
    let mut description = description();
    close_objects(&mut description);
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource(LOCATION, description.clone()).unwrap();

    let mut found = Vec::new();
    for exchange in exchanges.iter().filter(|exchange| exchange.status == 200) {
        let Some(answer) = &exchange.json else { continue };
        let method = exchange.method.replace("POST", "PUT").to_lowercase();
        let pattern = pattern_of(&description, &exchange.path).map_or("", String::as_str);
        let escaped = pattern.replace('/', "~1").replace('{', "%7B").replace('}', "%7D");
        let place = format!("{LOCATION}#/paths/{escaped}/{method}/responses/200/content/application~1json/schema");
        let problems = match compiler.compile(&place, &mut schemas) {
            Ok(schema) => schemas.validate(answer, schema).err().map(|error| innermost(&error)).unwrap_or_default(),
            Err(error) => vec![error.to_string()],
        };
        found.extend(problems.iter().map(|problem| format!("openapi.json, {method} {pattern}: {problem}")));
    }
    found
}

#[test]
fn the_description_has_every_route_and_parameter_and_no_other() {
    let line = |method: &str, path: &str, names: BTreeSet<&str>| format!("{} {path} {names:?}", method.to_uppercase());
    let served = drayman_gateway::route_parameters().filter(|(_, pattern, _)| pattern.starts_with("/v1/"));
    let served: BTreeSet<_> =
        served.map(|(method, pattern, names)| line(method, &pattern.replace(":id", "{id}"), names)).collect();

    let description = description();
    let mut described = BTreeSet::new();
    for (path, item) in description["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let parameters = operation["parameters"].as_array().unwrap().iter().map(|parameter| {
                parameter["$ref"].as_str().map_or(parameter, |place| description.pointer(&place[1..]).unwrap())
            });
            let names = parameters.filter(|it| it["in"] == "query").map(|it| it["name"].as_str().unwrap());
            described.insert(line(method, path, names.collect()));
        }
    }
    let (missing, extra) = (Vec::from_iter(&served - &described), Vec::from_iter(&described - &served));
    assert!(missing.is_empty() && extra.is_empty(), "not described: {missing:#?}\nnot served: {extra:#?}");
}
