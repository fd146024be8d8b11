//! What surrounds every page: navigation, the choice of vhost, and the banner of an alarm.

use maud::{DOCTYPE, Markup, html};

use super::widgets::{bytes, link};
use super::{access, clients, exchanges, overview, policies, queues, recovery, topology};
use crate::admin::{PRODUCT_NAME, PRODUCT_VERSION};
use crate::http::call::{Call, Tag};
use crate::http::error::Result;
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

pub struct Section {
    pub path: &'static str,
    pub label: &'static str,
    pub tag: Tag,
    pub draw: fn(&Call) -> Result<Page>,
    /// The heading that it is listed under.
    group: &'static str,
    /// A path in a square of 16.
    icon: &'static str,
}

pub const OVERVIEW: Section = Section {
    path: "/",
    label: "Overview",
    tag: Tag::Management,
    draw: overview::page,
    group: "",
    icon: "M1.5 8.5h3l2-5.5 3 10 2-4.5h3",
};
pub const QUEUES: Section = Section {
    path: "/queues",
    label: "Queues",
    draw: queues::page,
    icon: "M1.5 4.5h13v7h-13zM6 4.5v7M10 4.5v7",
    ..OVERVIEW
};
pub const EXCHANGES: Section = Section {
    path: "/exchanges",
    label: "Exchanges",
    draw: exchanges::list,
    icon: "M1.5 8h4l4-4.5h5M5.5 8l4 4.5h5M5.5 8h9",
    ..OVERVIEW
};

#[rustfmt::skip]
pub const SECTIONS: &[Section] = &[
    OVERVIEW,
    QUEUES,
    EXCHANGES,
    Section { path: "/topology", label: "Topology", tag: Tag::Management, draw: topology::page, group: "",
        icon: "M1.5 6h4v4h-4zM10.5 2h4v4h-4zM10.5 10h4v4h-4zM5.5 8H8M10.5 4H8v8h2.5" },
    Section { path: "/dead-letters", label: "Dead letters", tag: Tag::Management, draw: recovery::dead_letters,
        group: "Messages", icon: "M1.5 3.5h13v9h-13zM1.5 4.5L8 9l6.5-4.5" },
    Section { path: "/delayed", label: "Delayed", tag: Tag::Management, draw: recovery::delayed, group: "Messages",
        icon: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2zM8 5v3.2l2 1.3" },
    Section { path: "/connections", label: "Connections", tag: Tag::Management, draw: clients::connections,
        group: "Clients", icon: "M6 1.5v3M10 1.5v3M4 4.5h8V7a4 4 0 0 1-8 0zM8 11v3.5" },
    Section { path: "/channels", label: "Channels", tag: Tag::Management, draw: clients::channels, group: "Clients",
        icon: "M2 5h12l-2.5-2.5M14 11H2l2.5 2.5" },
    Section { path: "/policies", label: "Policies", tag: Tag::Management, draw: policies::page, group: "Manage",
        icon: "M2 4.5h12M2 11.5h12M10.5 2.5v4M5.5 9.5v4" },
    Section { path: "/users", label: "Users", tag: Tag::Administrator, draw: access::users, group: "Manage",
        icon: "M8 2a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM2.5 14c.5-4.5 10.5-4.5 11 0" },
    Section { path: "/vhosts", label: "Vhosts", tag: Tag::Administrator, draw: access::vhosts, group: "Manage",
        icon: "M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3" },
    Section { path: "/definitions", label: "Import and export", tag: Tag::Administrator, draw: access::definitions,
        group: "Manage", icon: "M8 2v8M5 7l3 3 3-3M2.5 11v3h11v-3" },
];

pub fn document(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · " (PRODUCT_NAME) }
                link rel="icon" href="/logo.svg";
                link rel="stylesheet" href="/console.css";
                script src="/console.js" {}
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
    document(&title, content)
}

fn sidebar(call: &Call, current: &Section) -> Markup {
    let (scope, vhosts) = (&call.names.vhost, call.visible_vhosts());
    let sections: Vec<_> = SECTIONS.iter().filter(|section| call.has(section.tag)).collect();
    html! {
        aside {
            a.brand href="/" { img src="/logo.svg" alt="" width="28" height="28"; (PRODUCT_NAME) }
            form.scope action=(current.path) {
                select name="vhost" aria-label="Vhost" data-submit {
                    option value="" { "All vhosts" }
                    @for vhost in &vhosts { option value=(vhost.name) selected[*vhost.name == **scope] { (vhost.name) } }
                }
            }
            nav aria-label="Sections" {
                @for group in sections.chunk_by(|a, b| a.group == b.group) {
                    @if !group[0].group.is_empty() { p { (group[0].group) } }
                    @for section in group {
                        a href=(link(section.path, &[("vhost", scope)]))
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
                form method="post" action="/logout" { button.small { "Log out" } }
            }
        }
    }
}

fn alarms(call: &Call) -> Markup {
    let resources = &call.admin.node().resources;
    let (readings, is_monitor) = (resources.readings(), call.has(Tag::Monitoring));
    html! {
        @for alarm in resources.alarms() {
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
