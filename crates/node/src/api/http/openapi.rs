//! The OpenAPI document, from the operations' declarations.

use onecron_protocol::operation::Routed;
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{
    fault::{Fault, STATUSES},
    routes::{IN_HEADERS, variable_of},
};

pub(super) struct Document {
    paths: Value,
    schemas: SchemaGenerator,
}

impl Document {
    pub(super) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self {
            paths: json!({}),
            schemas: settings.into_generator(),
        }
    }

    pub(super) fn json_content<T: JsonSchema>(&mut self) -> Value {
        json!({ "application/json": { "schema": self.schemas.subschema_for::<T>() } })
    }

    /// `content` describes the reply.
    pub(super) fn add<O: Routed + JsonSchema>(&mut self, content: Value) {
        let (method, path) = O::ROUTE.split_once(' ').unwrap_or_default();
        let mut request = O::json_schema(&mut self.schemas).to_value();
        let variable = variable_of(path);

        let mut operation = json!({
            "operationId": O::NAME[..1].to_lowercase() + &O::NAME[1..],
            "summary": request["description"],
            "security": Vec::from_iter(O::SCOPES.iter().map(|scope| json!({ "token": [scope] }))),
            "responses": {
                "200": { "description": "Done", "content": content },
                },
        });
        for (status, ..) in STATUSES {
            operation["responses"][status.to_string()] =
                json!({ "$ref": format!("#/components/responses/{status}") });
        }

        let mut required = request["required"].as_array().cloned().unwrap_or_default();
        let mut fields = request["properties"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        let mut parameters = Vec::new();
        if let Some(name) = variable {
            required.retain(|field| field != name);
            let schema = fields.shift_remove(name);
            parameters
                .push(json!({ "name": name, "in": "path", "required": true, "schema": schema }));
        }

        for (field, header) in IN_HEADERS {
            if let Some(schema) = fields.shift_remove(field) {
                parameters.push(
                    json!({ "name": header, "in": "header", "required": false, "schema": schema }),
                );
            }
        }

        if matches!(method, "POST" | "PUT") {
            let needs_body = !required.is_empty();
            request["required"] = required.into();
            request["properties"] = fields.into();
            operation["requestBody"] = json!({ "required": needs_body, "content": { "application/json": { "schema": request } } });
        } else {
            for (name, schema) in fields {
                let is_required = required.contains(&json!(name));
                parameters
                    .push(json!({ "name": name, "in": "query", "required": is_required, "schema": schema }));
            }
        }

        operation["parameters"] = parameters.into();
        self.paths[path][method.to_lowercase()] = operation;
    }

    pub(super) fn text(&mut self) -> String {
        let mut errors = json!({});
        for (status, _, meaning) in STATUSES {
            errors[status.to_string()] =
                json!({ "description": meaning, "content": self.json_content::<Fault>() });
        }

        let mut schemas = self.schemas.take_definitions(true);
        schemas.values_mut().for_each(make_plain_enum);

        let document = json!({
            "openapi": "3.1.0",
            "info": { "title": "onecron", "version": "1" },
            "paths": self.paths,
            "components": {
                "schemas": schemas,
                "responses": errors,
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            },
        });
        document.to_string()
    }
}

/// An enum whose words have comments comes as one schema for each word, and generated clients stop at the first.
fn make_plain_enum(schema: &mut Value) {
    let is_of_words =
        |choices: &&Vec<Value>| choices.iter().all(|choice| choice["type"] == "string");
    let Some(choices) = schema
        .get("oneOf")
        .and_then(Value::as_array)
        .filter(is_of_words)
    else {
        return;
    };

    let mut words = Vec::new();
    let mut description = schema["description"]
        .as_str()
        .unwrap_or_default()
        .to_owned();
    for choice in choices {
        words.extend(
            choice["enum"]
                .as_array()
                .into_iter()
                .flatten()
                .chain(choice.get("const")),
        );
        if let Some(meaning) = choice["description"].as_str() {
            description += &format!("\n\n{}: {meaning}", choice["const"]);
        }
    }
    *schema = json!({ "type": "string", "enum": words, "description": description.trim() });
}
