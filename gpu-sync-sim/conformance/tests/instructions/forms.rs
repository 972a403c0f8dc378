//! The forms that are tested.
//!
//! Each line has a form, `::`, and the types of its result and its sources. `<a|b>` stands for both
//! forms, and `T` for the first such choice that is made by `<T=a|b>`. `U` is a second one. `¦` is
//! PTX's own `|`.

use crate::inputs::Kind;
use crate::kernel::Form;

fn expand(line: &str, forms: &mut Vec<Form>) {
    let Some((before, rest)) = line.split_once('<') else {
        let (text, types) = line.rsplit_once(" :: ").unwrap();
        let mut kinds = types.split(' ').map(|name| Kind(name.to_owned().leak()));
        return forms.push(Form {
            text: text.replace('¦', "|"),
            result: kinds.next().unwrap(),
            sources: kinds.collect(),
        });
    };
    let (choices, after) = rest.split_once('>').unwrap();
    let (name, choices) = choices.split_once('=').unwrap_or(("?", choices));
    for choice in choices.split('|') {
        expand(&format!("{before}{choice}{after}").replace(name, choice), forms);
    }
}

fn parse(lines: &str) -> Vec<Form> {
    let mut forms = Vec::new();
    lines
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .for_each(|line| expand(line, &mut forms));
    forms
}

pub(crate) fn integers() -> Vec<Form> {
    parse(
        "<add|sub|mul.lo|mul.hi|min|max>.<T=s16|u16|s32|u32|s64|u64> :: T T T
        setp.ne.<T=s16|u16|s32|u32|s64|u64> %p0, $b, 0; mov.T $d, 0; @%p0 <div|rem>.T $d, $a, $b; :: T T T
        <mad.lo|mad.hi|sad>.<T=s16|u16|s32|u32|s64|u64> :: T T T T
        <abs|neg>.<T=s16|s32|s64> :: T T
        <add.sat|sub.sat|min.relu|max.relu>.s32 :: s32 s32 s32
        mad<|24>.hi.sat.s32 :: s32 s32 s32 s32
        mul.wide.<T=s16|u16> :: b32 T T
        mul.wide.<T=s32|u32> :: b64 T T
        mad.wide.<T=s16|u16> :: b32 T T b32
        mad.wide.<T=s32|u32> :: b64 T T b64
        mul24.<lo|hi>.<T=s32|u32> :: T T T
        mad24.<lo|hi>.<T=s32|u32> :: T T T T
        <add|min|max>.<u16x2|s16x2> :: b32 b32 b32
        <min|max>.relu.s16x2 :: b32 b32 b32
        <dp4a|dp2a.lo|dp2a.hi>.<u32|s32>.<u32|s32> :: b32 b32 b32 b32
        <U=add|sub>.cc.<T=u32|s32|u64> $d, $a, $b; Uc.cc.T $c, $c, $d; Uc.T $d, $c, $a; :: T T T T
        mad.<U=lo|hi>.cc.<T=u32|s32|u64|s64> $d, $a, $b, $c; madc.U.cc.T $d, $d, $b, $a; addc.T $d, $d, 0; :: T T T T",
    )
}

pub(crate) fn bits() -> Vec<Form> {
    parse(
        "<and|or|xor>.<T=pred|b16|b32|b64> :: T T T
        <not|mov>.<T=pred|b16|b32|b64> :: T T
        cnot.<T=b16|b32|b64> :: T T
        lop3.b32 $d, $a, $b, $c, <0x80|0xe8|0x96|0x1a>; :: b32 b32 b32 b32
        shl.<T=b16|b32|b64> :: T T count
        shr.<T=b32|u16|u32|u64|s16|s32|s64> :: T T count
        shf.<l|r>.<clamp|wrap>.b32 :: b32 b32 b32 count
        <popc|clz>.<T=b32|b64> :: u32 T
        brev.<T=b32|b64> :: T T
        bfind<|.shiftamt>.<T=u32|s32|u64|s64> :: u32 T
        sub.s32 %t0, $c, 16; fns.b32 $d, $a, $b, %t0; :: b32 b32 lane lane
        bfe.<T=u32|s32|u64|s64> :: T T count count
        bfi.<T=b32|b64> :: T T T count count
        bmsk.<clamp|wrap>.b32 :: b32 count count
        szext.<clamp|wrap>.<T=u32|s32> :: T T count
        prmt.b32<|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16> :: b32 b32 b32 b32
        selp.<T=b16|b32|b64|f32|f64> :: T T T pred
        slct.b32.<T=s32|f32> :: b32 b32 b32 T
        slct.ftz.b64.f32 :: b64 b64 b64 f32
        mov.b32 $d, {$a, $b}; :: b32 b16 b16
        mov.b64 $d, {$a, $b}; :: b64 b32 b32
        mov.b64 $d, {$a, $b, $c, $e}; :: b64 b16 b16 b16 b16
        mov.b64 {<_, $d|$d, _>}, $a; :: b32 b64
        mov.b32 {<_, $d|$d, _>}, $a; :: b16 b32
        .reg .b128 wide; mov.b128 wide, {$a, $b}; mov.b128 {%w0, %w1}, wide; sub.u64 $d, %w1, %w0; :: b64 b64 b64
        mov.u32 %t0, %<laneid|lanemask_eq|lanemask_lt|lanemask_le|lanemask_gt|lanemask_ge|tid.x|tid.y|ntid.x|ctaid.x|nctaid.x|cluster_nctarank>; xor.b32 $d, %t0, $a; :: b32 b32",
    )
}

pub(crate) fn comparisons() -> Vec<Form> {
    parse(
        "setp.<eq|ne|lt|le|gt|ge>.<T=s16|u16|s32|u32|s64|u64> :: pred T T
        setp.<lo|ls|hi|hs>.u32 :: pred u32 u32
        setp.<eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan>.<T=f16|bf16|f32|f64> :: pred T T
        setp.<eq|lt|geu>.ftz.<T=f16|f32> :: pred T T
        setp.lt.<and|or|xor>.s32 <$d¦%p0|%p0¦$d>, $a, $b, <|!>$c; :: pred s32 s32 pred
        setp.ltu.<T=f16x2|bf16x2> <$d¦%p0|%p0¦$d>, $a, $b; :: pred T T
        set.<eq|lt>.<U=u32|s32|f32>.<T=s32|u64|f32|f64> :: U T T
        set.<le|gtu>.<T=f16|bf16|f16x2|bf16x2>.T :: T T T
        set.<le|gtu>.u32.<T=f16x2|bf16x2> :: u32 T T
        set.lt.and.u32.f32 :: u32 f32 f32 pred
        testp.<finite|infinite|number|notanumber|normal|subnormal>.<T=f32|f64> :: pred T",
    )
}

pub(crate) fn floats() -> Vec<Form> {
    parse(
        "<add|sub|mul><|.rn|.rz|.rm|.rp><|.ftz|.sat>.f32 :: f32 f32 f32
        <add|sub|mul|div><.rn|.rz|.rm|.rp>.f64 :: f64 f64 f64
        div<.rn|.rz|.rm|.rp><|.ftz>.f32 :: f32 f32 f32
        fma<.rn|.rz|.rm|.rp><|.ftz|.sat>.f32 :: f32 f32 f32 f32
        fma<.rn|.rz|.rm|.rp>.f64 :: f64 f64 f64 f64
        mad.rn.<T=f32|f64> :: T T T T
        <rcp|sqrt><.rn|.rz|.rm|.rp>.<T=f32|f64> :: T T
        <rcp|sqrt>.rn.ftz.f32 :: f32 f32
        <abs|neg>.<T=f32|f64> :: T T
        <abs|neg>.ftz.f32 :: f32 f32
        <min|max|copysign>.<T=f32|f64> :: T T T
        <min|max><.ftz|.NaN|.xorsign.abs>.f32 :: f32 f32 f32",
    )
}

pub(crate) fn narrow_floats() -> Vec<Form> {
    parse(
        "<add.rn|sub.rn|mul.rn|min|max|min.NaN|max.xorsign.abs>.<T=f16|f16x2|bf16|bf16x2> :: T T T
        <add|mul><.ftz|.sat>.<T=f16|f16x2> :: T T T
        fma.rn<|.relu>.<T=f16|f16x2|bf16|bf16x2> :: T T T T
        fma.rn<.ftz|.sat>.<T=f16|f16x2> :: T T T T
        <abs|neg>.<T=f16|f16x2|bf16|bf16x2> :: T T",
    )
}

pub(crate) fn approximations() -> Vec<Form> {
    parse(
        "<rcp|sqrt|rsqrt|lg2|ex2>.approx<|.ftz>.f32 :: f32 f32
        <sin|cos>.approx<|.ftz>.f32 :: f32 angle
        tanh.approx.<T=f32|f16|f16x2|bf16|bf16x2> :: T T
        ex2.approx.<T=f16|f16x2> :: T T
        ex2.approx.ftz.<T=bf16|bf16x2> :: T T
        div<.approx|.full><|.ftz>.f32 :: f32 f32 f32
        rsqrt.approx<|.ftz>.f64 :: f64 f64
        rcp.approx.ftz.f64 :: f64 f64",
    )
}

pub(crate) fn integer_conversions() -> Vec<Form> {
    parse(
        "cvt.<T=u8|s8|u16|s16|u32|s32|u64|s64>.<U=u8|s8|u16|s16|u32|s32|u64|s64> :: T U
        cvt.sat.<T=u8|s8|u16|s16>.<U=u32|s32|u64|s64> :: T U
        cvt.sat.<T=u32|s32>.<U=u64|s64> :: T U
        cvt.sat.u64.<U=s32|s64> :: u64 U
        cvt.<s8|u8|s16|u16>.s32 $d, $a; :: b32 s32
        cvt.<rni|rzi|rmi|rpi>.<T=s16|u32|s32|u64|s64>.<U=f16|bf16|f32|f64> :: T U
        cvt.<rni|rzi|rmi|rpi>.u8.<U=f16|f32|f64> :: u8 U
        cvt.<rmi|rpi>.ftz.s32.f32 :: s32 f32
        cvt.<rn|rz|rm|rp>.<T=f16|bf16|f32|f64>.<U=s16|u32|s32|u64|s64> :: T U",
    )
}

pub(crate) fn float_conversions() -> Vec<Form> {
    parse(
        "cvt.<rn|rz|rm|rp>.<T=f16|bf16>.<U=f32|f64> :: T U
        cvt.<rn|rz|rm|rp><|.ftz|.sat>.f32.f64 :: f32 f64
        cvt.<T=f32|f64>.<U=f16|bf16> :: T U
        cvt<|.ftz>.f64.f32 :: f64 f32
        cvt<.ftz|.sat>.f32.f32 :: f32 f32
        cvt.rn.bf16.f16 :: bf16 f16
        cvt.rn.f16.bf16 :: f16 bf16
        cvt.<rni|rzi|rmi|rpi>.<T=f16|bf16|f32|f64>.T :: T T
        cvt.<rn|rz><.relu|.satfinite>.<T=f16|bf16>.f32 :: T f32
        cvt.<rn|rz><|.relu|.satfinite>.<T=f16x2|bf16x2>.f32 :: T f32 f32
        cvt.<rna|rn|rz>.tf32.f32 :: tf32 f32
        cvt.rn.satfinite<|.relu>.<T=e4m3x2|e5m2x2>.f32 :: T f32 f32
        cvt.rn.satfinite.<T=e4m3x2|e5m2x2>.f16x2 :: T f16x2
        cvt.rn.f16x2.<T=e4m3x2|e5m2x2> :: f16x2 T",
    )
}

pub(crate) fn atomics() -> Vec<Form> {
    let update = |operations: &str, types: &str, bits: u32| {
        format!(
            "st.<U=global|shared>.b{bits} [%U], $a; <atom|red>.U.<{operations}>.<T={types}> $old[%U], $b; ld.U.b{bits} $d, [%U]; :: T T T\n"
        )
    };
    let lines = [
        update("add|min|max", "u32|s32", 32),
        update("inc|dec", "u32", 32),
        update("and|or|xor", "b32", 32),
        update("add|min|max", "u64", 64),
        update("min|max", "s64", 64),
        update("and|or|xor", "b64", 64),
        update("add", "f32", 32),
        update("add", "f64", 64),
        update("add.noftz", "f16|bf16", 16),
        update("add.noftz", "f16x2|bf16x2", 32),
    ];
    let mut forms = parse(&(lines.concat()
        + "st.<U=global|shared>.<T=b16|b32|b64> [%U], $a; atom.U.cas.T $d, [%U], $b, $c; ld.U.T $a, [%U]; xor.T $d, $d, $a; :: T T T T
        st.<U=global|shared>.<T=b32|b64> [%U], $a; atom.acq_rel.<cta|gpu|sys>.U.exch.T $d, [%U], $b; ld.U.T $a, [%U]; xor.T $d, $d, $a; :: T T T
        .reg .b128 x, y, z; st.<U=global|shared>.v2.b64 [%U], {$a, $c}; mov.b128 x, {$b, $c}; mov.b128 y, {$e, $a}; atom.U.<cas.b128 z, [%U], x|exch.b128 z, [%U]>, y; ld.U.v2.b64 {%w0, %w1}, [%U]; mov.b128 {%w2, %w3}, z; mad.lo.u64 %w0, %w0, 3, %w1; mad.lo.u64 %w0, %w0, 3, %w2; mad.lo.u64 $d, %w0, 3, %w3; :: b64 b64 b64 b64 b64
        st.global.v2.b32 [%global], {$a, $c}; red.global.add.v2.f32 [%global], {$b, $a}; ld.global.b32 $d, [%global<|+4>]; :: f32 f32 f32 f32
        st.global.v2.b32 [%global], {$a, $c}; red.global.<add|min|max>.noftz.v2.<T=f16x2|bf16x2> [%global], {$b, $a}; ld.global.b32 $d, [%global+4]; :: T T T T
        st.shared.b32 [%shared], 0; bar.warp.sync -1; and.b32 %t0, %shared, -512; red.shared.<add|max>.u32 [%t0], $a; bar.warp.sync -1; ld.shared.b32 $d, [%t0]; bar.warp.sync -1; :: u32 u32"));
    for form in &mut forms {
        form.text =
            form.text.replace("$old", if form.text.contains("atom.") { "$d, " } else { "" });
    }
    forms
}

pub(crate) fn loads_and_stores() -> Vec<Form> {
    parse(
        "st.<U=global|shared>.b64 [%U], $a; ld.U.<u8|s8|u16|s16|u32|s32> $d, [%U+4]; :: b64 b64
        st.<U=global|shared>.b64 [%U], $a; st.U.<u8|u16|u32> [%U+4], $b; ld.U.b64 $d, [%U]; :: b64 b64 b32
        st.<U=global|shared>.v4.b32 [%U], {$a, $b, $c, $e}; ld.U.v2.b64 {%w0, %w1}, [%U]; sub.u64 $d, %w0, %w1; :: b64 b32 b32 b32 b32
        st.global.b32 [%global], $a; ld.global.v4.s8 {%t0, %t1, %t2, %t3}, [%global]; mad.lo.s32 %t0, %t0, %t1, %t2; sub.s32 $d, %t0, %t3; :: b32 b32
        cvt.u64.u32 %w0, %shared; cvta.shared.u64 %w0, %w0; st<|.volatile|.relaxed.cta|.release.gpu>.b32 [%w0], $a; ld.acquire.sys.shared.b32 $d, [%shared]; :: b32 b32
        .local .align 8 .b8 frame[16]; cvta.local.u64 %w0, frame; st.b64 [%w0+8], $a; and.b64 %w1, $b, 6; add.u64 %w0, %w0, %w1; cvta.to.local.u64 %w0, %w0; ld.local.s16 $d, [%w0+8]; :: b64 b64 b64
        cvt.u64.u32 %w0, %shared; cvta.shared.u64 %w0, %w0; selp.b64 %w0, %w0, %global, $a; isspacep.<global|shared|local|shared::cluster> $d, %w0; :: pred pred
        st.global.v2.b64 [%global], {$a, $b}; st.shared.v2.b64 [%shared], {1, 1}; and.b32 %t0, $c, 12; cp.async.<ca|cg>.shared.global [%shared], [%global], 16, %t0; cp.async.wait_all; ld.shared.v2.b64 {%w0, %w1}, [%shared]; sub.u64 $d, %w0, %w1; :: b64 b64 b64 lane
        st.global.b64 [%global], $a; cp.async.ca.shared.global [%shared], [%global], 8, $b; cp.async.commit_group; cp.async.wait_group 0; ld.shared.b64 $d, [%shared]; :: b64 b64 pred",
    )
}

pub(crate) fn warps() -> Vec<Form> {
    parse(
        "shfl.sync.<up|down|bfly|idx>.b32 $d, $a, $b, <0|31|0x101f|0x1800|0x1c1f|7>, -1; :: b32 b32 count
        shfl.sync.<up|down|bfly|idx>.b32 %t0¦$d, $a, $b, <0|31|0x181f>, -1; :: pred b32 lane
        vote.sync.ballot.b32 $d, <|!>$a, -1; :: b32 pred
        setp.lt.u32 %p0, $a, 9; vote.sync.<all|any|uni>.pred $d, %p0, -1; :: pred lane
        setp.lt.u32 %p0, $b, 9; vote.sync.<all|any|uni>.pred $d, %p0, -1; :: pred lane lane
        match.<any|all>.sync.<T=b32|b64> $d, $b, -1; :: b32 T T
        match.all.sync.b32 %t0¦$d, $b, -1; :: pred b32 b32
        redux.sync.<add|min|max>.<T=u32|s32> $d, $a, -1; :: T T
        redux.sync.<and|or|xor>.b32 $d, $a, -1; :: b32 b32
        vote.sync.ballot.b32 %t0, $b, -1; not.b32 %t1, %t0; @$b redux.sync.add.u32 $d, $a, %t0; @!$b redux.sync.max.u32 $d, $a, %t1; :: u32 u32 pred
        elect.sync %t0¦%p0, -1; selp.u32 $d, $a, %t0, %p0; :: u32 u32
        <bar|barrier>.red.popc.u32 $d, 1, <|!>$a; :: u32 pred
        setp.lt.u32 %p0, $b, 9; bar.red.<and|or>.pred $d, 2, 128, %p0; :: pred lane lane",
    )
}

pub(crate) fn matrices() -> Vec<Form> {
    let digest =
        "mad.lo.u32 %t0, %t0, 5, %t1; mad.lo.u32 %t0, %t0, 5, %t2; mad.lo.u32 $d, %t0, 5, %t3;";
    let wide_digest =
        "mad.lo.u64 %w0, %w0, 5, %w1; mad.lo.u64 %w0, %w0, 5, %w2; mad.lo.u64 $d, %w0, 5, %w3;";
    let mma = "mma.sync.aligned";
    let four = "{%t0, %t1, %t2, %t3}";
    let two = "mov.b32 %t2, 0; mov.b32 %t3, 0;";
    // Lanes give the rows in a scrambled order.
    let rows = "bar.warp.sync -1; xor.b32 %t4, %shared, 80; mov.b32 %t1, 0; mov.b32 %t2, 0; mov.b32 %t3, 0;";
    let fill = "st.shared.v4.b32 [%shared], {$a, $b, $c, $e};";
    parse(&format!(
        "{mma}.m16n8k16.row.col.f32.<T=f16|bf16>.T.f32 {four}, {{$a, $b, $c, $a}}, {{$c, $b}}, {{$e, $e, $e, $e}}; {digest} :: b32 whole_Tx2 whole_Tx2 whole_Tx2 whole_f32
        {mma}.m16n8k8.row.col.f32.<T=f16|bf16>.T.f32 {four}, {{$a, $b}}, {{$c}}, {{$e, $e, $e, $e}}; {digest} :: b32 whole_Tx2 whole_Tx2 whole_Tx2 whole_f32
        {two} {mma}.m16n8k16.row.col.f16.f16.f16.f16 {{%t0, %t1}}, {{$a, $b, $c, $a}}, {{$c, $b}}, {{$e, $a}}; {digest} :: b32 whole_f16x2 whole_f16x2 whole_f16x2 whole_f16x2
        {mma}.m16n8k8.row.col.f32.tf32.tf32.f32 {four}, {{$a, $b, $c, $e}}, {{$c, $b}}, {{$e, $a, $b, $c}}; {digest} :: b32 whole_f32 whole_f32 whole_f32 whole_f32
        {mma}.m16n8k4.row.col.f32.tf32.tf32.f32 {four}, {{$a, $b}}, {{$c}}, {{$e, $a, $b, $c}}; {digest} :: b32 whole_f32 whole_f32 whole_f32 whole_f32
        {mma}.m16n8k32.row.col.f32.<T=e4m3|e5m2>.T.f32 {four}, {{$a, $b, $c, $a}}, {{$c, $b}}, {{$e, $e, $e, $e}}; {digest} :: b32 whole_Tx4 whole_Tx4 whole_Tx4 whole_f32
        {mma}.m16n8k32.row.col<|.satfinite>.s32.<s8|u8>.<s8|u8>.s32 {four}, {{$a, $b, $c, $e}}, {{$c, $b}}, {{$e, $a, $b, $c}}; {digest} :: b32 b32 b32 b32 b32
        {mma}.m16n8k16.row.col.s32.s8.u8.s32 {four}, {{$a, $b}}, {{$c}}, {{$e, $a, $b, $c}}; {digest} :: b32 b32 b32 b32 b32
        {two} {mma}.m8n8k16.row.col.s32.s8.s8.s32 {{%t0, %t1}}, {{$a}}, {{$b}}, {{$c, $e}}; {digest} :: b32 b32 b32 b32 b32
        {mma}.m8n8k4.row.col.f64.f64.f64.f64 {{<$d, %w0|%w0, $d>}}, {{$a}}, {{$b}}, {{$c, $e}}; :: f64 f64 f64 f64 f64
        {mma}.m16n8k8.row.col.f64.f64.f64.f64 {{%w0, %w1, %w2, %w3}}, {{$a, $b, $c, $e}}, {{$c, $b}}, {{$e, $a, $b, $c}}; {wide_digest} :: b64 whole_f64 whole_f64 whole_f64 whole_f64
        movmatrix.sync.aligned.m8n8.trans.b16 :: b32 b32
        {fill} {rows} ldmatrix.sync.aligned.m8n8<|.trans>.<x1.shared.b16 {{%t0}}|x2.shared.b16 {{%t0, %t1}}|x4.shared.b16 {four}>, [%t4]; bar.warp.sync -1; {digest} :: b32 b32 b32 b32 b32
        {fill} {rows} stmatrix.sync.aligned.m8n8<|.trans>.<x1.shared.b16 [%t4], {{$b}}|x4.shared.b16 [%t4], {{$e, $c, $b, $a}}>; bar.warp.sync -1; ld.shared.v4.b32 {four}, [%shared]; {digest} :: b32 b32 b32 b32 b32"
    ))
}
