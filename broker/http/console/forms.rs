//! Forms and buttons that call the API. console.js describes the attributes that they are made of.

use maud::{Markup, Render, html};
use serde_json::Value;

use crate::http::call::Call;

/// A form in a dialog.
#[derive(Default)]
pub struct Form<'a> {
    pub id: &'a str,
    pub title: &'a str,
    /// A method and an address, in which `{name}` stands for that field.
    pub request: &'a str,
    pub submit: &'a str,
    /// What to say afterwards.
    pub done: &'a str,
    /// Names the script's way to word the API's answer, in place of `done`.
    pub outcome: Option<&'a str>,
    pub fields: Markup,
}

impl Render for Form<'_> {
    fn render(&self) -> Markup {
        html! {
            dialog id=(self.id) aria-label=(self.title) {
                form data-request=(self.request) data-done=(self.done) data-outcome=[self.outcome] {
                    h2 { (self.title) }
                    div.fields { (self.fields) }
                    p.error role="alert" hidden {}
                    footer { button type="button" data-close { "Cancel" } button.primary { (self.submit) } }
                }
            }
        }
    }
}

/// A button that opens a [`Form`].
pub fn opener(form: &str, class: &str, label: &str) -> Markup {
    html! { button class=(class) type="button" data-open=(form) { (label) } }
}

/// A button that opens a [`Form`] with its fields filled in, by their names.
pub fn editor(form: &str, label: &str, values: Value) -> Markup {
    html! { button.small type="button" data-open=(form) data-fill=(values.to_string()) { (label) } }
}

/// A button that asks before it acts. The script fetches the page again first, so that `warning` is current.
#[derive(Default)]
pub struct Action<'a> {
    pub label: &'a str,
    pub class: &'a str,
    pub question: &'a str,
    pub warning: &'a str,
    pub request: &'a str,
    pub body: Option<Value>,
    pub done: &'a str,
    pub outcome: Option<&'a str>,
    /// Where to go afterwards, if this page will be gone.
    pub then: Option<&'a str>,
}

impl Render for Action<'_> {
    fn render(&self) -> Markup {
        html! {
            button class=(self.class) type="button" data-question=(self.question) data-warning=(self.warning)
                data-request=(self.request) data-body=[self.body.as_ref().map(Value::to_string)] data-done=(self.done)
                data-outcome=[self.outcome] data-then=[self.then] { (self.label) }
        }
    }
}

/// One value in a request. Its name is a dotted path in the body, and it is left out if empty.
#[derive(Default)]
pub struct Field {
    label: &'static str,
    name: String,
    control: Control,
    hint: &'static str,
    value: String,
    required: bool,
    sent_if_empty: bool,
    implies: Option<&'static str>,
}

#[derive(Default)]
pub enum Control {
    #[default]
    Text,
    Password,
    Number,
    Lines,
    /// An object, which the fields below its path add to.
    Json,
    /// Values with their labels.
    Choice(Vec<(String, String)>),
}

pub fn field(label: &'static str, name: impl Into<String>, control: Control) -> Field {
    Field { label, name: name.into(), control, ..Field::default() }
}

pub fn text(label: &'static str, name: impl Into<String>) -> Field {
    field(label, name, Control::Text)
}

/// Each option is its own label, and an empty one stands for the default.
pub fn choice<S: AsRef<str>>(label: &'static str, name: &str, options: impl IntoIterator<Item = S>) -> Field {
    let labelled = |value: &str| (value.into(), if value.is_empty() { "default" } else { value }.into());
    field(label, name, Control::Choice(options.into_iter().map(|value| labelled(value.as_ref())).collect()))
}

pub fn vhost(call: &Call) -> Field {
    choice("Vhost", "vhost", call.visible_vhosts().names()).value(&call.names.vhost).required()
}

pub fn checkbox(label: &str, name: &str, checked: bool) -> Markup {
    html! { label.check { input type="checkbox" name=(name) checked[checked]; (label) } }
}

impl Field {
    pub fn hint(self, hint: &'static str) -> Self {
        Self { hint, ..self }
    }

    pub fn value(self, value: &str) -> Self {
        Self { value: value.into(), ..self }
    }

    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub fn sent_if_empty(self) -> Self {
        Self { sent_if_empty: true, ..self }
    }

    /// When this is filled in, `other` is sent even if empty.
    pub fn implies(self, other: Option<&'static str>) -> Self {
        Self { implies: other, ..self }
    }
}

impl Render for Field {
    fn render(&self) -> Markup {
        let Self { label, name, control, hint, value, required, sent_if_empty, implies } = self;
        let is_json = matches!(control, Control::Json);
        let input = |kind: &str, autocomplete: &str| {
            html! {
                input type=(kind) name=(name) value=(value) required[*required] data-always[*sent_if_empty]
                    data-implies=[implies] autocomplete=(autocomplete) spellcheck="false";
            }
        };
        html! {
            label.field.wide[is_json || matches!(control, Control::Lines)] {
                span { (label) }
                @match control {
                    Control::Text => (input("text", "off")),
                    Control::Password => (input("password", "new-password")),
                    Control::Number => (input("number", "off")),
                    Control::Lines | Control::Json => textarea name=(name) rows=(if is_json { 2 } else { 5 })
                        data-json[is_json] data-always[*sent_if_empty] spellcheck="false" {},
                    Control::Choice(options) => select name=(name) required[*required] {
                        @for (option, label) in options { option value=(option) selected[option == value] { (label) } }
                    },
                }
                @if !hint.is_empty() { small { (hint) } }
            }
        }
    }
}

/// The settings that both a queue's arguments and a policy can make, by the prefix of their names.
pub fn queue_settings(prefix: &str, implied_exchange: Option<&'static str>) -> Markup {
    let name = |key| format!("{prefix}{key}");
    let number = |label, key| field(label, name(key), Control::Number);
    html! {
        h3 { "Limits" }
        (number("Message TTL (ms)", "message-ttl"))
        (number("Delivery limit", "delivery-limit"))
        (number("Max length", "max-length"))
        (choice("When full", &name("overflow"), ["", "drop-head", "reject-publish", "reject-publish-dlx"]))
        h3 { "Dead letters and retries" }
        (text("Dead-letter exchange", name("dead-letter-exchange")))
        (text("Dead-letter routing key", name("dead-letter-routing-key"))
            .implies(implied_exchange)
            .hint(implied_exchange.map_or("", |_| "With no exchange, the name of a queue.")))
        (choice("Retry later", &name("delayed-retry-type"), ["", "all", "failed", "returned", "disabled"]))
        (number("First retry after (ms)", "delayed-retry-min"))
    }
}
