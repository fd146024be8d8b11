//! AMQP tables, as typed on a command line and as printed.

use base64::{Engine, prelude::BASE64_STANDARD};
use leveret::control::proto::{Array, Field, Table, Value, value::Kind};
use serde_json::{Value as Json, json};

pub fn field(name: &str, kind: Kind) -> Field {
    Field { name: name.to_owned(), value: Some(Value { kind: Some(kind) }) }
}

pub fn kind_of(field: &Field) -> Option<&Kind> {
    field.value.as_ref()?.kind.as_ref()
}

pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Parses `KEY=VALUE`. A value that is JSON takes its type; any other is text.
pub fn parse(text: &str) -> Result<Field, &'static str> {
    let (name, value) = parse_pair(text)?;
    let value = match serde_json::from_str(&value) {
        // An id such as `12e3`, or one too long for an integer, must not be rounded.
        Ok(Json::Number(number)) if !number.is_i64() && number.to_string() != value => from_json(value.into()),
        Ok(Json::Number(number)) if number.is_u64() && !number.is_i64() => from_json(value.into()),
        Ok(json) => from_json(json),
        Err(_) => from_json(value.into()),
    };
    Ok(Field { name, value: Some(value) })
}

fn from_json(json: Json) -> Value {
    let kind = match json {
        Json::Null => None,
        Json::Bool(flag) => Some(Kind::Boolean(flag)),
        Json::Number(number) => number.as_i64().map(Kind::Integer).or_else(|| number.as_f64().map(Kind::Real)),
        Json::String(text) => Some(Kind::Text(text)),
        Json::Array(values) => Some(Kind::Array(Array { values: values.into_iter().map(from_json).collect() })),
        Json::Object(entries) => {
            let fields = entries.into_iter().map(|(name, value)| Field { name, value: Some(from_json(value)) });
            Some(Kind::Table(Table { fields: fields.collect() }))
        }
    };
    Value { kind }
}

/// A JSON object.
pub fn to_object(fields: &[Field]) -> Json {
    fields.iter().map(|field| (field.name.clone(), to_json(kind_of(field)))).collect()
}

pub fn to_json(kind: Option<&Kind>) -> Json {
    match kind {
        None => Json::Null,
        Some(Kind::Boolean(flag)) => json!(flag),
        Some(Kind::Integer(number)) => json!(number),
        Some(Kind::Real(number)) => json!(number),
        Some(Kind::Text(text)) => json!(text),
        Some(Kind::Binary(bytes)) => json!(BASE64_STANDARD.encode(bytes)),
        Some(Kind::Timestamp(seconds)) => json!(seconds),
        Some(Kind::Table(table)) => to_object(&table.fields),
        Some(Kind::Array(array)) => array.values.iter().map(|value| to_json(value.kind.as_ref())).collect(),
    }
}

/// rabbitmqctl's JSON: `[["name","longstr","text"]]`.
pub fn to_triples(fields: &[Field]) -> Json {
    let triple = |field: &Field| {
        let (kind, value) = typed(kind_of(field));
        json!([field.name, kind, value])
    };
    sorted(fields).map(triple).collect()
}

fn typed(kind: Option<&Kind>) -> (&'static str, Json) {
    match kind {
        Some(Kind::Table(table)) => ("table", to_triples(&table.fields)),
        Some(Kind::Array(array)) => ("array", array.values.iter().map(|v| json!(typed(v.kind.as_ref()))).collect()),
        Some(Kind::Boolean(_)) => ("bool", to_json(kind)),
        Some(Kind::Integer(number)) if i32::try_from(*number).is_ok() => ("signedint", to_json(kind)),
        Some(Kind::Integer(_)) => ("long", to_json(kind)),
        Some(Kind::Real(_)) => ("double", to_json(kind)),
        Some(Kind::Text(_)) => ("longstr", to_json(kind)),
        Some(Kind::Binary(_)) => ("binary", to_json(kind)),
        Some(Kind::Timestamp(_)) => ("timestamp", to_json(kind)),
        None => ("void", json!("undefined")),
    }
}

/// rabbitmqctl's text, an Erlang term: `[{"name","text"},{"n",1}]`.
pub fn to_term(fields: &[Field]) -> String {
    list(sorted(fields).map(|field| format!("{{{},{}}}", json!(field.name), term(kind_of(field)))))
}

fn term(kind: Option<&Kind>) -> String {
    match kind {
        None => "undefined".into(),
        // To Erlang, empty text is the empty list.
        Some(Kind::Text(text)) if text.is_empty() => "[]".into(),
        Some(Kind::Table(table)) => to_term(&table.fields),
        Some(Kind::Array(array)) => list(array.values.iter().map(|value| term(value.kind.as_ref()))),
        Some(_) => to_json(kind).to_string(),
    }
}

/// For people: `name="text" n=1`.
pub fn to_pairs(fields: &[Field]) -> String {
    let pairs: Vec<_> = sorted(fields).map(|field| format!("{}={}", field.name, to_json(kind_of(field)))).collect();
    pairs.join(" ")
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}

fn sorted(fields: &[Field]) -> impl Iterator<Item = &Field> {
    let mut fields: Vec<_> = fields.iter().collect();
    fields.sort_by_key(|field| &field.name);
    fields.into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(pairs: &[&str]) -> Vec<Field> {
        pairs.iter().map(|pair| parse(pair).unwrap()).collect()
    }

    #[test]
    fn a_value_takes_the_type_that_it_looks_like() {
        let fields = table(&["a=3", "b=true", "c=lazy", r#"d="3""#, "e=1.5", "f=", "g=x=y", r#"h=[1,{"k":null}]"#]);
        let expected =
            json!({"a": 3, "b": true, "c": "lazy", "d": "3", "e": 1.5, "f": "", "g": "x=y", "h": [1, {"k": null}]});
        assert_eq!(to_object(&fields), expected);
        assert!(parse("novalue").is_err() && parse("=1").is_err());
    }

    #[test]
    fn ids_that_only_resemble_numbers_stay_text() {
        for id in ["007", "12e3", "1.10", "18446744073709551615", "123456789012345678901234567890"] {
            assert_eq!(parse(&format!("id={id}")).unwrap(), field("id", Kind::Text(id.into())));
        }
    }

    #[test]
    fn tables_print_sorted_as_rabbitmqctl_prints_them() {
        let fields = table(&["z=true", "n=1", "k=text", r#"t={"x":2}"#]);
        assert_eq!(to_term(&table(&["e=", r#"a=[1,"x"]"#])), r#"[{"a",[1,"x"]},{"e",[]}]"#);
        assert_eq!(to_term(&fields), r#"[{"k","text"},{"n",1},{"t",[{"x",2}]},{"z",true}]"#);
        assert_eq!(
            to_triples(&fields).to_string(),
            r#"[["k","longstr","text"],["n","signedint",1],["t","table",[["x","signedint",2]]],["z","bool",true]]"#
        );
    }
}
