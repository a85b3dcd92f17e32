//! Loads a protobuf schema from a `.proto` file, a descriptor set or text.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;

use prost::Message;
use prost_reflect::DescriptorPool;
use prost_reflect::prost_types::FileDescriptorSet;
use protox::Compiler;
use protox::file::{
    ChainFileResolver, DescriptorSetFileResolver, File, FileResolver, GoogleFileResolver,
};
use regex::Regex;

use super::{Stamp, text};

const MAX_FILE_MIB: u64 = 16;
const MAX_IMPORT_DEPTH: usize = 100;
const MAX_DEPTH: usize = 64;
const EDITIONS: &str = "uses protobuf editions, which sordino cannot read. Declare just the fields \
    that it reads in proto3, with the same numbers, in `protobuf.source`; mark a field `optional` \
    unless its presence is implicit";
/// The file name that errors give to `protobuf.source`.
const INLINE: &str = "source";

/// A `.proto` file or a descriptor set.
pub fn of_file(path: &Path) -> Result<DescriptorPool, String> {
    from_file(path, Path::new(""), &Stamps::default())
}

/// `.proto` text.
pub fn of_text(text: String) -> Result<DescriptorPool, String> {
    from_text(text, Path::new(""), &Stamps::default())
}

type Stamps = Rc<RefCell<Vec<Stamp>>>;

pub fn from_text(
    text: String,
    directory: &Path,
    stamps: &Stamps,
) -> Result<DescriptorPool, String> {
    let (inline, roots) = (Some(text), vec![directory.to_owned()]);
    compile(Sources { inline, roots, stamps: stamps.clone() }, &[INLINE.into()])
}

pub fn from_file(file: &Path, directory: &Path, stamps: &Stamps) -> Result<DescriptorPool, String> {
    let path = directory.join(file);
    let bytes = read(&path, stamps).map_err(|e| format!("cannot read {}: {e}", path.display()))?;
    if path.extension().is_some_and(|extension| extension == "proto") {
        // An import is written from the root of a tree of schemas, which may be any of these.
        let roots = file.ancestors().skip(1).map(|ancestor| directory.join(ancestor)).collect();
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        return compile(Sources { inline: None, roots, stamps: stamps.clone() }, &[name]);
    }
    let set = FileDescriptorSet::decode(&bytes[..]).map_err(|_| {
        format!("{} is not a descriptor set, and its name does not end in .proto", path.display())
    })?;
    if let Some(file) = set.file.iter().find(|it| !matches!(it.syntax(), "" | "proto2" | "proto3"))
    {
        return Err(format!("{} {EDITIONS}", file.name()));
    }
    let names: Vec<_> = set.file.iter().map(|file| file.name().to_owned()).collect();
    compile(DescriptorSetFileResolver::new(set), &names)
}

fn read(path: &Path, stamps: &Stamps) -> std::io::Result<Vec<u8>> {
    stamps.borrow_mut().push(Stamp::of(path));
    text::read(path, MAX_FILE_MIB)
}

fn compile(files: impl FileResolver + 'static, names: &[String]) -> Result<DescriptorPool, String> {
    let mut resolver = ChainFileResolver::new();
    resolver.add(Bounded { files, depths: RefCell::default() });
    resolver.add(GoogleFileResolver::new());
    let mut compiler = Compiler::with_file_resolver(resolver);
    // protox's `Debug` form is the one with the file, the line and the column.
    let compiled = catch_unwind(AssertUnwindSafe(|| {
        compiler.open_files(names).map(drop).map_err(|error| format!("{error:?}"))
    }));
    compiled
        .unwrap_or_else(|_| Err("the schema is not one that protoc would have written".into()))?;
    Ok(compiler.descriptor_pool())
}

/// Limits the length of a chain of imports, because the compiler recurses for each one.
struct Bounded<R> {
    files: R,
    /// How many imports lead to each file that one has named.
    depths: RefCell<HashMap<String, usize>>,
}

impl<R: FileResolver> FileResolver for Bounded<R> {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let mut depths = self.depths.borrow_mut();
        let depth = depths.get(name).copied().unwrap_or_default();
        if depth > MAX_IMPORT_DEPTH {
            return Err(failure(name, &format!(" is more than {MAX_IMPORT_DEPTH} imports deep")));
        }
        let file = self.files.open_file(name)?;
        let imports = file.file_descriptor_proto().dependency.iter();
        depths.extend(imports.map(|import| (import.clone(), depth + 1)));
        Ok(file)
    }
}

fn failure(name: &str, why: &str) -> protox::Error {
    protox::Error::new(std::io::Error::other(format!("{name}{why}")))
}

/// protox's parser recurses for each level of brackets, so this refuses a file that could overflow
/// the stack.
fn parse(name: &str, source: &str) -> Result<File, protox::Error> {
    static COMMENTS_AND_STRINGS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"#)
            .expect("it is valid")
    });
    let code = COMMENTS_AND_STRINGS.replace_all(source, "");
    if code.trim_start().starts_with("edition") {
        return Err(failure(name, &format!(" {EDITIONS}")));
    }
    let mut depth = 0_usize;
    for byte in code.bytes() {
        match byte {
            b'{' | b'[' | b'<' => depth += 1,
            b'}' | b']' | b'>' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(failure(name, &format!(" is nested more than {MAX_DEPTH} deep")));
        }
    }
    File::from_source(name, source)
}

/// Finds `.proto` text, and notes each place where it looks so that a change there reloads.
struct Sources {
    inline: Option<String>,
    roots: Vec<PathBuf>,
    stamps: Stamps,
}

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if name == INLINE
            && let Some(source) = &self.inline
        {
            return parse(name, source);
        }
        let failed = |why: String| failure(name, &why);
        for root in &self.roots {
            match read(&root.join(name), &self.stamps) {
                Ok(bytes) => {
                    let not_text = |line| failed(format!(":{line}: {}", text::NOT_UTF8));
                    return parse(name, &text::decode(&bytes).map_err(not_text)?);
                }
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                Err(error) => return Err(failed(format!(": {error}"))),
            }
        }
        Err(protox::Error::file_not_found(name))
    }
}
