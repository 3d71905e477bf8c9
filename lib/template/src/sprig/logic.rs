use crate::call::Function;
use crate::value::Value;

pub fn find(name: &str) -> Option<Function> {
    let of = |arguments, body| Function::of(arguments, body).shallow();
    Some(match name {
        "default" => of(1, |call| Ok(call.any(call.any(1).is_true().into()))).or_more(),
        "empty" => of(1, |call| Ok((!call.any(0).is_true()).into())),
        "coalesce" => {
            of(0, |call| Ok(call.arguments.iter().find(|it| it.is_true()).cloned().unwrap_or_default()))
                .or_more()
        }
        "all" => of(0, |call| Ok(call.arguments.iter().all(Value::is_true).into())).or_more(),
        "any" => of(0, |call| Ok(call.arguments.iter().any(Value::is_true).into())).or_more(),
        "ternary" => of(3, |call| match call.any(2) {
            Value::Bool(truth) => Ok(call.any((!truth).into())),
            _ => Err(call.needs(2, "a boolean")),
        }),
        // This is the only error whose text the template chooses.
        "fail" => of(1, |call| Err(call.text(0)?.to_owned())),
        "kindOf" => of(1, |call| Ok(kind_and_type(&call.any(0)).0.into())),
        "kindIs" => of(2, |call| Ok((call.text(0)? == kind_and_type(&call.any(1)).0).into())),
        "typeOf" => of(1, |call| Ok(kind_and_type(&call.any(0)).1.into())),
        "typeIs" => of(2, |call| Ok((call.text(0)? == kind_and_type(&call.any(1)).1).into())),
        "deepEqual" => Function::of(2, |call| Ok((call.any(0) == call.any(1)).into())),
        _ => return None,
    })
}

fn kind_and_type(value: &Value) -> (&'static str, &'static str) {
    match value {
        Value::Nil => ("invalid", "<nil>"),
        Value::Bool(_) => ("bool", "bool"),
        Value::Int(_) => ("int", "int"),
        Value::Float(_) => ("float64", "float64"),
        Value::Text(_) => ("string", "string"),
        Value::List(_) => ("slice", "[]interface {}"),
        Value::Map(_) => ("map", "map[string]interface {}"),
    }
}
