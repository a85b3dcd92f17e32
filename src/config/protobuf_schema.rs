//! Loads a protobuf schema from a `.proto` file, a descriptor set or text.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use prost::Message;
use prost_reflect::DescriptorPool;
use prost_reflect::prost_types::FileDescriptorSet;
use protox::Compiler;
use protox::file::{
    ChainFileResolver, DescriptorSetFileResolver, File, FileResolver, GoogleFileResolver,
};

use super::stamp::Stamp;
use super::text;

const MAX_FILE_MIB: u64 = 16;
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

pub(super) fn from_text(
    text: String,
    directory: &Path,
    stamps: &Stamps,
) -> Result<DescriptorPool, String> {
    let (inline, roots) = (Some(text), vec![directory.to_owned()]);
    compile(Sources { inline, roots, stamps: stamps.clone() }, &[INLINE.into()])
}

pub(super) fn from_file(
    file: &Path,
    directory: &Path,
    stamps: &Stamps,
) -> Result<DescriptorPool, String> {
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
    let names: Vec<_> = set.file.iter().map(|file| file.name().to_owned()).collect();
    compile(DescriptorSetFileResolver::new(set), &names)
}

fn read(path: &Path, stamps: &Stamps) -> std::io::Result<Vec<u8>> {
    stamps.borrow_mut().push(Stamp::of(path));
    text::read(path, MAX_FILE_MIB)
}

fn compile(files: impl FileResolver + 'static, names: &[String]) -> Result<DescriptorPool, String> {
    let mut resolver = ChainFileResolver::new();
    resolver.add(files);
    resolver.add(GoogleFileResolver::new());
    let mut compiler = Compiler::with_file_resolver(resolver);
    // protox's `Debug` form is the one with the file, the line and the column.
    compiler.open_files(names).map_err(|error| format!("{error:?}"))?;
    Ok(compiler.descriptor_pool())
}

/// Finds `.proto` text, and notes each place where it looks so that a change there reloads.
struct Sources {
    inline: Option<String>,
    roots: Vec<PathBuf>,
    stamps: Stamps,
}

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if let Some(source) = self.inline.as_ref().filter(|_| name == INLINE) {
            return File::from_source(name, source);
        }
        let failed =
            |why: String| protox::Error::new(std::io::Error::other(format!("{name}{why}")));
        for root in &self.roots {
            match read(&root.join(name), &self.stamps) {
                Ok(bytes) => {
                    let not_text = |line| failed(format!(":{line}: {}", text::NOT_UTF8));
                    return File::from_source(name, &text::decode(&bytes).map_err(not_text)?);
                }
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                Err(error) => return Err(failed(format!(": {error}"))),
            }
        }
        Err(protox::Error::file_not_found(name))
    }
}
