//! Finishes the derived schemas: rules between fields, and a size that `kubectl apply` can take.

use kube::CustomResourceExt;
use schemars::{
    Schema,
    transform::{RecursiveTransform, transform_subschemas},
};
use serde_json::{Value, json};

use crate::endpoint::DRIVERS;

const VALIDATIONS: &str = "x-kubernetes-validations";

/// A CEL rule on a resource's `spec`.
pub(super) struct Rule {
    /// The field that a refusal names.
    pub field: &'static str,
    pub holds: &'static str,
    pub message: &'static str,
}

/// A column of `kubectl get`: its name, type and JSON path.
pub(super) type Column = (&'static str, &'static str, &'static str);

const LAST_COLUMNS: &[Column] = &[
    ("Ready", "string", ".status.conditions[?(@.type=='Ready')].status"),
    ("Status", "string", ".status.conditions[?(@.type=='Ready')].reason"),
    ("Age", "date", ".metadata.creationTimestamp"),
];

pub(super) fn definition<K: CustomResourceExt>(rules: &[&[Rule]], columns: &[Column]) -> Value {
    let mut definition = json!(K::crd());
    let version = &mut definition["spec"]["versions"][0];
    version["additionalPrinterColumns"] = (columns.iter().chain(LAST_COLUMNS))
        .map(|(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path}))
        .collect();
    let root = &mut version["schema"]["openAPIV3Schema"];
    tidy(root);
    root[VALIDATIONS] = json!([{
        "rule": "size(self.metadata.name) <= 63",
        "message": "metadata.name may have at most 63 characters, because it becomes a label",
    }]);
    let rules = rules.iter().copied().flatten();
    root["properties"]["spec"][VALIDATIONS] = rules
        .map(|rule| json!({"rule": rule.holds, "message": rule.message, "fieldPath": rule.field}))
        .collect();
    definition
}

/// Whether this is the schema of an [`Endpoint`](crate::Endpoint).
pub fn is_endpoint(schema: &Value) -> bool {
    DRIVERS.iter().all(|driver| schema["properties"].get(driver.block).is_some())
}

fn tidy(schema: &mut Value) {
    if is_endpoint(schema) {
        // The refusal that `oneOf` gives lists every driver as a missing field.
        let blocks: Vec<_> = DRIVERS.iter().map(|d| format!("has(self.{})", d.block)).collect();
        schema[VALIDATIONS] = json!([{
            "rule": format!("[{}].exists_one(given, given)", blocks.join(", ")),
            "message": "needs exactly one driver block, such as redisList",
        }]);
        schema.as_object_mut().map(|schema| schema.remove("oneOf"));
    }
    let Some(schema) = schema.as_object_mut() else { return };
    // The API server drops a null in a field that is not nullable, which is what null should mean.
    schema.remove("nullable");
    // It warns of Rust's unsigned formats, which it does not know.
    if schema.get("format").and_then(Value::as_str).is_some_and(|name| name.starts_with("uint")) {
        schema.remove("format");
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::Object(default)) = schema.get_mut("default") {
        default.retain(|_, value| !value.is_null());
    }
    for (keyword, inner) in schema {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(tidy),
            ("items" | "additionalProperties", inner) => tidy(inner),
            _ => {}
        }
    }
}

/// Drops the descriptions inside a type that is documented elsewhere. `kubectl apply` keeps a copy
/// of a definition in an annotation, which holds 256 KiB.
pub(super) fn undescribed(schema: &mut Schema) {
    let mut forget = RecursiveTransform(|inner: &mut Schema| drop(inner.remove("description")));
    transform_subschemas(&mut forget, schema);
}

/// Keeps the descriptions of a type's own fields, and drops those inside them.
pub(super) fn outlined(schema: &mut Schema) {
    transform_subschemas(&mut undescribed, schema);
}

/// Makes a pod's schema that of an overlay, which need name no container.
pub(super) fn overlay(schema: &mut Schema) {
    undescribed(schema);
    schema.remove("required");
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        fields.remove("ephemeralContainers");
        // Rules may only walk lists of a bounded length.
        fields["initContainers"]["maxItems"] = 64.into();
    }
}
