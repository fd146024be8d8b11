//! The entries of the navigation.

use crate::http::tag::Tag::{self, Administrator, Management};

pub struct Section {
    pub path: &'static str,
    pub label: &'static str,
    pub tag: Tag,
    /// The heading that it is listed under.
    pub group: &'static str,
    /// A path in a square of 16.
    pub icon: &'static str,
}

#[rustfmt::skip]
pub const SECTIONS: &[Section] = &[
    Section { path: "/", label: "Overview", tag: Management, group: "", icon: "M1.5 8.5h3l2-5.5 3 10 2-4.5h3" },
    Section { path: "/queues", label: "Queues", tag: Management, group: "",
        icon: "M1.5 4.5h13v7h-13zM6 4.5v7M10 4.5v7" },
    Section { path: "/exchanges", label: "Exchanges", tag: Management, group: "",
        icon: "M1.5 8h4l4-4.5h5M5.5 8l4 4.5h5M5.5 8h9" },
    Section { path: "/topology", label: "Topology", tag: Management, group: "",
        icon: "M1.5 6h4v4h-4zM10.5 2h4v4h-4zM10.5 10h4v4h-4zM5.5 8H8M10.5 4H8v8h2.5" },
    Section { path: "/dead-letters", label: "Dead letters", tag: Management, group: "Messages",
        icon: "M1.5 3.5h13v9h-13zM1.5 4.5L8 9l6.5-4.5" },
    Section { path: "/delayed", label: "Delayed", tag: Management, group: "Messages",
        icon: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2zM8 5v3.2l2 1.3" },
    Section { path: "/connections", label: "Connections", tag: Management, group: "Clients",
        icon: "M6 1.5v3M10 1.5v3M4 4.5h8V7a4 4 0 0 1-8 0zM8 11v3.5" },
    Section { path: "/channels", label: "Channels", tag: Management, group: "Clients",
        icon: "M2 5h12l-2.5-2.5M14 11H2l2.5 2.5" },
    Section { path: "/policies", label: "Policies", tag: Management, group: "Manage",
        icon: "M2 4.5h12M2 11.5h12M10.5 2.5v4M5.5 9.5v4" },
    Section { path: "/users", label: "Users", tag: Administrator, group: "Manage",
        icon: "M8 2a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM2.5 14c.5-4.5 10.5-4.5 11 0" },
    Section { path: "/vhosts", label: "Vhosts", tag: Administrator, group: "Manage",
        icon: "M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3" },
    Section { path: "/definitions", label: "Import and export", tag: Administrator, group: "Manage",
        icon: "M8 2v8M5 7l3 3 3-3M2.5 11v3h11v-3" },
];

impl Section {
    pub fn at(path: &str) -> &'static Self {
        SECTIONS.iter().find(|section| section.path == path).expect("each page is routed under a section")
    }
}
