"""The languages that are parsed, each with the tree-sitter query that finds its names.

A query captures every identifier as `@use` and the whole of each definition as `@definition`. The name in
a definition is captured as its kind, such as `@function`, and the type that it extends as `@owner`.
`@items` is a macro's body, which may hold further definitions.
"""

from typing import NamedTuple


class Language(NamedTuple):
    """A language that is parsed."""

    name: str  # Also the name of its grammar.
    family: str  # Files of one family can use each other's names.
    suffixes: str
    query: str


_PYTHON = """
(identifier) @use
(function_definition name: (_) @function) @definition
(class_definition name: (_) @class) @definition
(type_alias_statement left: (type [(identifier) @type (generic_type (identifier) @type)])) @definition
(assignment left: (identifier) @variable) @definition
(assignment left: (attribute object: (_) @_self (#eq? @_self "self") attribute: (_) @field)) @definition
"""

_RUST = """
[(identifier) (type_identifier) (field_identifier)] @use
(function_item name: (_) @function) @definition
(function_signature_item name: (_) @function) @definition
(struct_item name: (_) @struct) @definition
(union_item name: (_) @struct) @definition
(enum_item name: (_) @enum) @definition
(enum_variant name: (_) @variable) @definition
(field_declaration name: (_) @field) @definition
(trait_item name: (_) @trait) @definition
(type_item name: (_) @type) @definition
(associated_type name: (_) @type) @definition
(mod_item name: (_) @module) @definition
(const_item name: (_) @constant) @definition
(static_item name: (_) @constant) @definition
(macro_definition name: (_) @macro) @definition
(impl_item type: (_) @owner) @definition
(macro_invocation (token_tree "{") @items)
"""

_GO = """
[(identifier) (type_identifier) (field_identifier)] @use
(function_declaration name: (_) @function) @definition
(method_declaration receiver: (_ (parameter_declaration type: (_) @owner)) name: (_) @function) @definition
(method_elem name: (_) @function) @definition
(type_spec name: (_) @struct type: (struct_type)) @definition
(type_spec name: (_) @interface type: (interface_type)) @definition
(type_spec name: (_) @type) @definition
(type_alias name: (_) @type) @definition
(field_declaration (field_identifier) @field) @definition
(const_spec (identifier) @constant) @definition
(var_spec (identifier) @variable) @definition
"""

_JAVA = """
[(identifier) (type_identifier)] @use
(class_declaration name: (_) @class) @definition
(record_declaration name: (_) @class) @definition
(interface_declaration name: (_) @interface) @definition
(annotation_type_declaration name: (_) @interface) @definition
(enum_declaration name: (_) @enum) @definition
(enum_constant name: (_) @variable) @definition
(method_declaration name: (_) @function) @definition
(annotation_type_element_declaration name: (_) @function) @definition
(constructor_declaration name: (_) @constructor) @definition
(compact_constructor_declaration name: (_) @constructor) @definition
(field_declaration declarator: (_ name: (_) @variable)) @definition
"""

_FUNCTION_VALUE = "[(arrow_function) (function_expression) (generator_function)]"
_ECMASCRIPT = f"""
[(identifier) (property_identifier) (private_property_identifier)
 (shorthand_property_identifier) (shorthand_property_identifier_pattern)] @use
(function_declaration name: (_) @function) @definition
(generator_function_declaration name: (_) @function) @definition
(function_expression name: (_) @function) @definition
(generator_function name: (_) @function) @definition
(method_definition name: (_) @function) @definition
(class_declaration name: (_) @class) @definition
(class name: (_) @class) @definition
(variable_declarator name: (identifier) @function value: {_FUNCTION_VALUE}) @definition
(variable_declarator name: (identifier) @class value: (class)) @definition
(variable_declarator name: (identifier) @object value: (object)) @definition
(variable_declarator name: (identifier) @variable) @definition
(pair key: (_) @function value: {_FUNCTION_VALUE}) @definition
(assignment_expression
  left: [(identifier) @function (member_expression property: (_) @function)]
  right: {_FUNCTION_VALUE}) @definition
(assignment_expression
  left: (member_expression
    object: (member_expression object: (identifier) @owner property: (_) @_member (#eq? @_member "prototype"))
    property: (_) @function)
  right: [(identifier) (member_expression) (function_expression)]) @definition
(assignment_expression
  left: [(identifier) @object (member_expression property: (_) @object)] right: (object)) @definition
(assignment_expression left: (member_expression object: (this) property: (_) @field)) @definition
"""
_JAVASCRIPT = f"""{_ECMASCRIPT}
(field_definition property: (_) @function value: {_FUNCTION_VALUE}) @definition
(field_definition property: (_) @field) @definition
"""
_TYPESCRIPT = f"""{_ECMASCRIPT}
(type_identifier) @use
(public_field_definition name: (_) @function value: {_FUNCTION_VALUE}) @definition
(public_field_definition name: (_) @field) @definition
(interface_body (property_signature name: (_) @field) @definition)
(type_alias_declaration value: (object_type (property_signature name: (_) @field) @definition))
(required_parameter (accessibility_modifier) pattern: (identifier) @field) @definition
(function_signature name: (_) @function) @definition
(method_signature name: (_) @function) @definition
(abstract_method_signature name: (_) @function) @definition
(construct_signature "new" @constructor) @definition
(abstract_class_declaration name: (_) @class) @definition
(interface_declaration name: (_) @interface) @definition
(type_alias_declaration name: (_) @type) @definition
(enum_declaration name: (_) @enum) @definition
(internal_module name: (_) @module) @definition
"""

_C = """
[(identifier) (type_identifier) (field_identifier)] @use
(function_definition declarator: (_) @function) @definition
[(declaration) (field_declaration)] @definition
(function_declarator declarator: (_) @declaration)
(init_declarator declarator: (_) @variable)
(field_declaration declarator: (_) @field)
(struct_specifier name: (_) @struct body: (_)) @definition
(union_specifier name: (_) @struct body: (_)) @definition
(enum_specifier name: (_) @enum body: (_)) @definition
(enumerator name: (_) @variable) @definition
(type_definition declarator: (_) @type) @definition
(preproc_def name: (_) @macro) @definition
(preproc_function_def name: (_) @macro) @definition
"""
_CPP = f"""{_C}
(namespace_identifier) @use
(class_specifier name: (_) @class body: (_)) @definition
(alias_declaration name: (_) @type) @definition
(concept_definition name: (_) @type) @definition
(function_declarator declarator: (qualified_identifier scope: (_) @owner))
"""

LANGUAGES = {
    language.name: language
    for language in (
        Language("python", "python", "py pyi pyw", _PYTHON),
        Language("rust", "rust", "rs", _RUST),
        Language("go", "go", "go", _GO),
        Language("java", "java", "java", _JAVA),
        Language("javascript", "javascript", "js jsx mjs cjs", _JAVASCRIPT),
        Language("typescript", "javascript", "ts mts cts", _TYPESCRIPT),
        Language("tsx", "javascript", "tsx", _TYPESCRIPT),
        Language("c", "c", "c h", _C),
        Language("cpp", "c", "cc cpp cxx c++ hh hpp hxx h++ ipp tpp inl", _CPP),
    )
}
_BY_SUFFIX = {suffix: language for language in LANGUAGES.values() for suffix in language.suffixes.split()}


def language_of(path: str) -> Language | None:
    _, dot, suffix = path.rpartition(".")
    return _BY_SUFFIX.get(suffix.lower()) if dot else None
