//! What surrounds every page: navigation, the choice of vhost, and the banner of an alarm.

use maud::{DOCTYPE, Markup, html};

use super::sections::{SECTIONS, Section};
use super::widgets::{bytes, with_query};
use crate::http::Site;
use crate::http::call::Call;
use crate::http::tag::Tag;
use crate::product::{PRODUCT_NAME, PRODUCT_VERSION};
use crate::resources::Alarm;

#[derive(Default)]
pub struct Page {
    pub title: String,
    /// Under the title.
    pub about: Markup,
    /// Buttons beside the title.
    pub actions: Markup,
    pub body: Markup,
}

impl Page {
    pub fn titled(title: &str) -> Self {
        Self { title: title.into(), ..Self::default() }
    }
}

/// The frame also surrounds the answer to a mistyped address of any depth, so its links are not relative.
pub fn document(site: &Site, title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · " (PRODUCT_NAME) }
                link rel="icon" href=(site.address("/logo.svg"));
                link rel="stylesheet" href=(site.address("/console.css"));
                script src=(site.address("/console.js")) {}
            }
            body { (body) }
        }
    }
}

pub fn frame(call: &Call, current: &Section, Page { title, about, actions, body }: Page) -> Markup {
    let content = html! {
        a.skip href="#main" { "Skip to content" }
        (sidebar(call, current))
        main #main tabindex="-1" {
            div #offline .banner role="status" hidden { strong { "The broker does not answer." } " Figures are stale." }
            div #alarms data-live { (alarms(call)) }
            header.title {
                div { h1 { (title) } div.about { (about) } }
                div.actions { (actions) }
            }
            (body)
        }
        dialog #confirm aria-labelledby="confirm-title" {
            form {
                h2 #confirm-title {}
                p #confirm-text {}
                p.error role="alert" hidden {}
                footer { button type="button" data-close autofocus { "Go back" } button type="submit" {} }
            }
        }
        div #toast role="status" {}
    };
    document(&call.site, &title, content)
}

fn sidebar(call: &Call, current: &Section) -> Markup {
    let (site, scope, vhosts) = (&call.site, &call.names.vhost, call.visible_vhosts());
    let sections: Vec<_> = SECTIONS.iter().filter(|section| call.has(section.tag)).collect();
    html! {
        aside {
            a.brand href=(site.address("/")) {
                img src=(site.address("/logo.svg")) alt="" width="28" height="28"; (PRODUCT_NAME)
            }
            form.scope action=(site.address(current.path)) {
                select name="vhost" aria-label="Vhost" data-submit {
                    option value="" { "All vhosts" }
                    @for name in vhosts.names() { option value=(name) selected[**name == **scope] { (name) } }
                }
            }
            nav aria-label="Sections" {
                @for group in sections.chunk_by(|a, b| a.group == b.group) {
                    @if !group[0].group.is_empty() { p { (group[0].group) } }
                    @for section in group {
                        a href=(with_query(&site.address(section.path), &[("vhost", scope)]))
                            aria-current=[(section.path == current.path).then_some("page")] {
                            svg viewBox="0 0 16 16" aria-hidden="true" { path d=(section.icon) {} }
                            (section.label)
                        }
                    }
                }
            }
            footer {
                p { strong { (call.user.name) } small { (call.admin.cluster_name()) " · " (PRODUCT_VERSION) } }
                button.small type="button" data-theme-switch { "Light or dark" }
                form method="post" action=(site.address("/logout")) { button.small { "Log out" } }
            }
        }
    }
}

fn alarms(call: &Call) -> Markup {
    let (readings, is_monitor) = (call.admin.readings(), call.has(Tag::Monitoring));
    html! {
        @for alarm in call.admin.alarms() {
            div.banner {
                @match alarm {
                    Alarm::Memory => {
                        strong { "Publishers are blocked: memory is over the watermark." }
                        @if is_monitor {
                            " " (bytes(readings.resident_memory)) " is in use, against "
                            (bytes(readings.watermark_bytes())) "."
                        }
                        p {
                            "Consumers still work. Let them catch up, close idle connections, or raise the watermark with "
                            code { "ctl set_vm_memory_high_watermark" } "."
                        }
                    }
                    Alarm::Disk if readings.free_disk > 2 * readings.disk_limit_bytes() => {
                        strong { "Publishers are blocked: the disk refuses writes." }
                        p { "Consumers still work. The broker's log gives the error." }
                    }
                    Alarm::Disk => {
                        strong { "Publishers are blocked: the disk is nearly full." }
                        @if is_monitor {
                            " " (bytes(readings.free_disk)) " is free, against a limit of "
                            (bytes(readings.disk_limit_bytes())) "."
                        }
                        p {
                            "Consumers still work. Free some space, drain or purge long queues, or lower the limit with "
                            code { "ctl set_disk_free_limit" } "."
                        }
                    }
                }
            }
        }
    }
}
