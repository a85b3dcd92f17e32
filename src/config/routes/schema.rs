//! Finds a route's method in its protobuf schema.

use std::path::Path;
use std::rc::Rc;

use prost_reflect::{DescriptorPool, MethodDescriptor};

use super::section::{Section, advice};
use crate::config::file::Protobuf;
use crate::config::protobuf_schema::{from_file, from_text};

pub fn method(
    section: &mut Section<'_>,
    protobuf: &Protobuf,
    directory: &Path,
) -> Option<MethodDescriptor> {
    let stamps = Rc::default();
    let (key, compiled) = match (&protobuf.file, &protobuf.source) {
        (Some(file), None) => ("file", from_file(Path::new(file), directory, &stamps)),
        (None, Some(source)) => ("source", from_text(source.clone(), directory, &stamps)),
        _ => {
            section.first_error(&["protobuf"], "needs either `file` or `source`");
            return None;
        }
    };
    section.problems.depends_on(stamps.take());
    let pool = section.take(&["protobuf", key], compiled)?;
    let found = find(&pool, &protobuf.method);
    found.map_err(|message| section.first_error(&["protobuf", "method"], message)).ok()
}

fn find(pool: &DescriptorPool, name: &str) -> Result<MethodDescriptor, String> {
    let methods: Vec<_> = pool.services().flat_map(|it| it.methods().collect::<Vec<_>>()).collect();
    let name_of =
        |it: &MethodDescriptor| format!("{}/{}", it.parent_service().full_name(), it.name());
    let name = name.trim_start_matches('/');
    match methods.iter().find(|method| name_of(method) == name || method.full_name() == name) {
        Some(method) if method.is_client_streaming() => {
            Err(format!("`{name}` streams its requests, and sordino judges only a single one"))
        }
        Some(method) => Ok(method.clone()),
        None if methods.is_empty() => Err("the schema declares no service with an rpc".into()),
        None => {
            let names: Vec<_> = methods.iter().map(name_of).collect();
            Err(format!("`{name}` is not a method of the schema{}", advice(name, &names)))
        }
    }
}
