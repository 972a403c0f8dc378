//! Good text parses and prints with the same meaning. Bad text gives an error with its line.

use gpu_sync_ptx::{
    Error, Literal, MAX_BYTES, MAX_DEPTH, Modifier, Module, Opcode, Operand, Scope, Semantics,
    SourceLines, Statement,
};

const SAMPLE: &str = include_str!("sample.ptx");
const HEADER: &str = ".version 8.0 .target sm_90\n";

fn parse(text: &str) -> Result<Module, Error> {
    text.parse()
}

fn kernel(body: &str) -> Result<Module, Error> {
    parse(&format!("{HEADER}.entry k() {{\n{body}\n}}"))
}

#[test]
fn declarations_and_instructions_have_their_types() {
    let module = parse(SAMPLE).unwrap();
    assert_eq!(module.architecture(), Some(90));
    let functions = Vec::from_iter(module.functions());
    let names = functions.iter().map(|function| (&*function.name, function.is_kernel));
    assert!(names.eq([("vprintf", false), ("twice", false), ("sample", true)]));

    let sample = functions[2];
    assert_eq!(sample.directive("maxntid"), Some(&[128, 1, 1][..]));
    assert_eq!(sample.parameters[1].bytes(), Some(16));
    let load = sample.instructions().nth(3).unwrap();
    assert_eq!((&load.opcode, load.line), (&Opcode::Ld, 33));
    assert_eq!(
        load.modifiers[..2],
        [Modifier::Semantics(Semantics::Acquire), Modifier::Scope(Scope::Gpu)]
    );
    assert_eq!(load.operands[1], Operand::Address(vec![Operand::Offset("%rd1".into(), -8)]));
}

#[test]
fn printing_keeps_everything_but_the_layout() {
    let printed = parse(SAMPLE).unwrap().to_string();
    for kept in
        ["teleport.sync.x9 %r4, {%r5, %r6};", "@!%p1 bra again;", "inlined_at 1 12 3", "102, 0"]
    {
        assert!(printed.contains(kept), "{kept:?} is not in:\n{printed}");
    }
    assert_eq!(parse(&printed).unwrap().to_string(), printed);
}

#[test]
fn constants_are_evaluated_as_in_c() {
    for (text, value) in [
        ("1 + 2 * 3", 7),
        ("(1 + 2) * 3", 9),
        ("-0x10 >> 1", -8),
        ("017 | 0b10000", 31),
        ("0xffffffffffffffffU", -1),
    ] {
        let module = kernel(&format!("mov.b64 %x, {text};")).unwrap();
        let mov = module.functions().flat_map(|kernel| kernel.instructions()).next().unwrap();
        assert_eq!(mov.operands[1], Operand::Literal(Literal::Integer(value)), "{text}");
    }
}

#[test]
fn an_inlined_header_is_traced_to_the_line_that_called_it() {
    let module = parse(SAMPLE).unwrap();
    let mut lines = SourceLines::new(&module);
    let resolve = |statement: &Statement| match statement {
        Statement::Location(location) => lines.resolve(location).map(|line| line.to_string()),
        _ => None,
    };
    let found = module.functions().flat_map(|function| function.statements()).filter_map(resolve);
    assert_eq!(Vec::from_iter(found), ["sample.cu:12", "sample.cu:12 (in atomic.h:40)"]);
}

#[test]
fn a_mistake_is_reported_on_its_line() {
    for body in [
        "add.s32 %a, , %b;",
        "ld.u32 %a, [%b;",
        "mov.b32 %a, 1 / 0;",
        "mov.b64 %a, 99999999999999999999;",
        "mov.f32 %a, 0f123;",
        ".reg .b32 %r<-1>;",
        "@ ;",
        "mov.b32 %a, é;",
    ] {
        assert_eq!(kernel(body).map(drop).map_err(|error| error.line), Err(3), "{body}");
    }
}

#[test]
fn text_that_is_cut_anywhere_in_a_function_is_an_error() {
    let inside = SAMPLE.find(".minnctapersm").unwrap() + 17..SAMPLE.find("}\n\n.file").unwrap();
    for length in 0..SAMPLE.len() {
        let text = &SAMPLE[..length];
        match parse(text) {
            Ok(_) => assert!(!inside.contains(&length), "{text}"),
            Err(error) => assert!(error.line as usize <= text.lines().count() + 1, "{error}"),
        }
    }
}

#[test]
fn any_one_byte_can_be_wrong_without_a_panic() {
    let mut accepted = 0;
    for position in 0..SAMPLE.len() {
        for wrong in ["", "{", "}", "(", "[", "\"", "-", "9", ".", "/*"] {
            let text = [&SAMPLE[..position], wrong, &SAMPLE[position + 1..]].concat();
            let Ok(module) = parse(&text) else { continue };
            let printed = module.to_string();
            assert_eq!(parse(&printed).map(|again| again.to_string()), Ok(printed), "{text}");
            accepted += 1;
        }
    }
    assert!(accepted > 0);
}

#[test]
fn nesting_and_size_have_limits() {
    let blocks = |depth: usize| kernel(&("{".repeat(depth) + &"}".repeat(depth)));
    assert!(blocks(MAX_DEPTH - 1).is_ok());
    let operands = ["(", "{", "[", "-"].map(|open| format!("mov.b32 %a, {}", open.repeat(100_000)));
    for deep in operands.iter().map(|text| kernel(text)).chain([blocks(100_000)]) {
        assert_eq!(deep.unwrap_err().message, "the text nests more than 128 deep");
    }
    let error = parse(&" ".repeat(MAX_BYTES + 1)).unwrap_err();
    assert_eq!(error.message, "the text has more than 256 MiB");
}
