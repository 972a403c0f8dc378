//! Translates gpu-sync's `abi.cuh` to Rust, with the values and offsets that clang computes.
//!
//! bindgen does not suit this header. The host copies its structs as plain bytes and cannot follow
//! their pointers, so each must be `Pod`: pointers and enums become integers, and padding becomes
//! fields.

use std::fmt::Write as _;
use std::path::Path;

use clang::diagnostic::Severity;
use clang::{Clang, Entity, EntityKind, EvaluationResult, Index, Type, TypeKind};

use crate::{CLANG_FLAGS, NOTICE, Result};

const PREAMBLE: &str = "\
// The source is include/gpu_sync/detail/abi.cuh, which documents each item.

#![allow(dead_code, reason = \"only device code uses some of the items\")]

use bytemuck::{Pod, Zeroable};
";

/// What the code that gpu-sync-ptx adds to kernels uses, besides the constants.
const USED_IN_PTX: [&str; 8] = [
    "Fault",
    "Flag",
    "Launch",
    "Report",
    "Signature",
    "StatusRecord",
    "StatusState",
    "WaitProgress",
];

const PTX_PREAMBLE: &str = "\
// The source is gpu-sync's abi.cuh. A field's constant is its offset.

#![allow(dead_code, reason = \"rewriting uses only some of the items\")]

";

/// Translates the namespace `gpu_sync::abi` in `header`, into a module of types for gpu-sync, and
/// one of numbers for gpu-sync-ptx.
pub(crate) fn translate(header: &Path) -> Result<(String, String)> {
    let clang = Clang::new()?;
    let index = Index::new(&clang, false, false);
    let flags = [&CLANG_FLAGS[..], &["-xc++", "-std=c++17"]].concat();
    let unit = index.parser(header).arguments(&flags).parse()?;
    let diagnostics = unit.get_diagnostics();
    if let Some(error) = diagnostics.iter().find(|found| found.get_severity() >= Severity::Error) {
        return Err(error.to_string().into());
    }

    let mut module = format!("{NOTICE}{PREAMBLE}");
    let mut numbers = format!("{NOTICE}{PTX_PREAMBLE}");
    for item in child(child(unit.get_entity(), "gpu_sync")?, "abi")?.get_children() {
        let text = match item.get_kind() {
            EntityKind::VarDecl => constant(item),
            EntityKind::EnumDecl => enumeration(item),
            EntityKind::StructDecl => structure(item),
            other => Err(format!("cannot translate a {other:?}").into()),
        };
        let text = text.map_err(|error| format!("abi::{}: {error}", name(item)))?;
        write!(module, "\n{text}")?;
        if item.get_kind() == EntityKind::VarDecl {
            numbers += &text;
        } else if USED_IN_PTX.contains(&&*name(item)) {
            numbers += &numbers_of(item)?;
        }
    }
    Ok((module, numbers))
}

/// An enum's values, or a struct's offsets and size.
fn numbers_of(item: Entity<'_>) -> Result<String> {
    let mut numbers = Vec::new();
    for variant in item.get_children() {
        let Some((_, value)) = variant.get_enum_constant_value() else { continue };
        numbers.push((name_without_k(variant)?, usize::try_from(value)?));
    }
    if let Some(fields) = type_of(item)?.get_fields() {
        for field in fields {
            numbers.push((name(field), field.get_offset_of_field()? / 8));
        }
        numbers.push(("bytes".into(), type_of(item)?.get_sizeof()?));
    }
    let prefix = screaming_snake_case(&name(item));
    let line = |(name, value): (String, usize)| {
        format!("pub(crate) const {prefix}_{}: u32 = {value};\n", screaming_snake_case(&name))
    };
    Ok(numbers.into_iter().map(line).collect())
}

fn constant(item: Entity<'_>) -> Result<String> {
    let Some(EvaluationResult::UnsignedInteger(value)) = item.evaluate() else {
        return Err("a constant must be an unsigned integer".into());
    };
    let name = screaming_snake_case(&name_without_k(item)?);
    let value = if value > u16::MAX.into() { format!("{value:#x}") } else { value.to_string() };
    Ok(format!("pub(crate) const {name}: {} = {value};\n", rust_type(type_of(item)?)?))
}

/// Device memory can hold any number, so structs hold the integer, and `from_raw` checks it.
fn enumeration(item: Entity<'_>) -> Result<String> {
    let mut variants = String::new();
    let mut arms = String::new();
    for variant in item.get_children() {
        let Some((_, value)) = variant.get_enum_constant_value() else { continue };
        let variant = name_without_k(variant)?;
        writeln!(variants, "    {variant} = {value},")?;
        writeln!(arms, "            {value} => Some(Self::{variant}),")?;
    }
    let name = name(item);
    let raw = rust_type(type_of(item)?)?;
    Ok(format!(
        "\
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum {name} {{
{variants}}}

impl {name} {{
    pub(crate) fn from_raw(raw: {raw}) -> Option<Self> {{
        match raw {{
{arms}            _ => None,
        }}
    }}
}}
"
    ))
}

/// The derive of `Pod` refuses a struct to which rustc adds padding, so the offsets are clang's.
fn structure(item: Entity<'_>) -> Result<String> {
    let layout = type_of(item)?;
    let mut fields = String::new();
    let mut end = 0;
    for field in layout.get_fields().unwrap_or_default() {
        let offset = field.get_offset_of_field()? / 8;
        let field_type = type_of(field)?;
        fields += &padding(end, offset);
        writeln!(fields, "    pub(crate) {}: {},", name(field), rust_type(field_type)?)?;
        end = offset + field_type.get_sizeof()?;
    }
    let size = layout.get_sizeof()?;
    fields += &padding(end, size);
    let name = name(item);
    Ok(format!(
        "\
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct {name} {{
{fields}}}
const _: () = assert!(size_of::<{name}>() == {size});
"
    ))
}

fn padding(start: usize, end: usize) -> String {
    match end - start {
        0 => String::new(),
        bytes => format!("    padding_at_{start}: [u8; {bytes}],\n"),
    }
}

fn rust_type(cpp: Type<'_>) -> Result<String> {
    if matches!(cpp.get_display_name().as_str(), "size_t" | "const size_t") {
        return Ok("usize".into());
    }
    let cpp = cpp.get_canonical_type();
    let record = cpp.get_declaration().filter(|found| found.get_kind() == EntityKind::StructDecl);
    if let Some(record) = record {
        return Ok(name(record));
    }
    if let (Some(element), Some(length)) = (cpp.get_element_type(), cpp.get_size()) {
        return Ok(format!("[{}; {length}]", rust_type(element)?));
    }
    let bits = 8 * cpp.get_sizeof()?;
    match cpp.get_kind() {
        TypeKind::Float => Ok(format!("f{bits}")),
        // Any record that gets here is a union.
        TypeKind::CharS | TypeKind::Enum | TypeKind::Pointer | TypeKind::Record => {
            Ok(format!("u{bits}"))
        }
        _ if cpp.is_unsigned_integer() => Ok(format!("u{bits}")),
        _ => Err(format!("cannot translate the type {}", cpp.get_display_name()).into()),
    }
}

fn child<'unit>(parent: Entity<'unit>, wanted: &str) -> Result<Entity<'unit>> {
    let found = parent.get_children().into_iter().find(|&child| name(child) == wanted);
    Ok(found.ok_or_else(|| format!("the header declares no `{wanted}`"))?)
}

fn type_of(entity: Entity<'_>) -> Result<Type<'_>> {
    Ok(entity.get_type().ok_or("clang gives no type")?)
}

fn name(entity: Entity<'_>) -> String {
    entity.get_name().unwrap_or_default()
}

fn name_without_k(constant: Entity<'_>) -> Result<String> {
    Ok(name(constant).strip_prefix('k').ok_or("a constant's name must start with `k`")?.into())
}

fn screaming_snake_case(camel_case: &str) -> String {
    let mut result = String::new();
    for letter in camel_case.chars() {
        if letter.is_ascii_uppercase() && !result.is_empty() {
            result.push('_');
        }
        result.push(letter.to_ascii_uppercase());
    }
    result
}
