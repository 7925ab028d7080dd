"""The languages that are parsed, each with the tree-sitter query that finds its names.

To add a language, write its query and give it a row in `LANGUAGES`. A query captures:

    @use         every identifier
    @definition  the whole of each definition
    @function    the name in a definition, as its kind: any of `outline.KINDS`
    @owner       the name of the type that a definition extends
    @body        code without a name, such as a callback, whose definitions are local
    @wrapper     a `@body` that only wraps a module, so that they are not
    @private     a definition that is private by its place, where its header does not show it
    @exported    an exported name. Once a file has one, its other top-level names are private
    @items       a macro's body, which may hold further definitions
"""

import re
from typing import NamedTuple


class Language(NamedTuple):
    """A language that is parsed."""

    name: str  # Also the name of its grammar.
    family: str  # Files of one family can use each other's names.
    suffixes: str
    query: str
    private: str = r"[^(=]*\b(?:file)?private\b"  # Matches "NAME SIGNATURE" of a private definition.
    in_markup: bool = False  # Its code is TypeScript or JavaScript, in `<script>` tags.


_PYTHON = """
(identifier) @use
(function_definition name: (_) @function) @definition
(class_definition name: (_) @class) @definition
(type_alias_statement left: (type [(identifier) @type (generic_type (identifier) @type)])) @definition
(assignment left: (identifier) @variable) @definition
(assignment left: (attribute object: (_) @_self (#eq? @_self "self") attribute: (_) @field)) @definition
(if_statement
  condition: (comparison_operator . (identifier) @_name (#eq? @_name "__name__") "==")
  consequence: (_) @body)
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
(closure_expression) @body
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
(func_literal) @body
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
[(lambda_expression) (static_initializer)] @body
(object_creation_expression (class_body) @body)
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
(arrow_function body: (statement_block) @body)
(function_expression !name body: (_) @body)
(parenthesized_expression [(arrow_function body: (_) @wrapper) (function_expression body: (_) @wrapper)])
(call_expression function: (function_expression body: (_) @wrapper))
(call_expression
  function: [(function_expression) (parenthesized_expression)]
  arguments: (_ (function_expression body: (_) @wrapper)))
(call_expression
  function: (identifier) @_define (#eq? @_define "define") arguments: (_ (_ body: (_) @wrapper)))
(export_statement
  [declaration: (_ name: (_) @exported) declaration: (_ (variable_declarator name: (_) @exported))
   value: (identifier) @exported value: (_ name: (_) @exported)
   value: (_ (arguments (identifier) @exported)) value: (object (shorthand_property_identifier) @exported)])
(export_specifier name: (_) @exported)
(program (expression_statement (assignment_expression left: (member_expression property: (_) @exported))))
(assignment_expression
  left: (member_expression object: (identifier) @_exports (#match? @_exports "^(module|exports)$"))
  right: [(identifier) @exported (_ name: (_) @exported)
          (object [(shorthand_property_identifier) @exported (pair value: (identifier) @exported)])])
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
(export_statement
  (ambient_declaration [(_ name: (_) @exported) (_ (variable_declarator name: (_) @exported))]))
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
(lambda_expression) @body
"""

_RUBY = """
[(identifier) (constant) (simple_symbol) (instance_variable)] @use
(method name: (_) @function) @definition
(singleton_method name: (_) @function) @definition
(alias name: (_) @function) @definition
(class name: (_) @class) @definition
(module name: (_) @module) @definition
(assignment left: (constant) @constant) @definition
(assignment left: (instance_variable) @field) @definition
(call
  method: (identifier) @_attr (#match? @_attr "^attr_(reader|writer|accessor)$")
  arguments: (_ (simple_symbol) @field)) @definition
(call
  method: (identifier) @_define (#match? @_define "^(alias_method|define_method|scope)$")
  arguments: (_ . (simple_symbol) @function)) @definition
(body_statement (identifier) @_private (#eq? @_private "private") (method) @private)
"""

_PHP = """
(name) @use
(function_definition name: (_) @function) @definition
(method_declaration name: (_) @function) @definition
(class_declaration name: (_) @class) @definition
(interface_declaration name: (_) @interface) @definition
(trait_declaration name: (_) @trait) @definition
(enum_declaration name: (_) @enum) @definition
(enum_case name: (_) @variable) @definition
(const_declaration (const_element . (name) @constant)) @definition
(property_declaration (property_element name: (_ (name) @field))) @definition
(property_promotion_parameter name: (variable_name (name) @field)) @definition
[(anonymous_function) (anonymous_class)] @body
"""

_CSHARP = """
(identifier) @use
(class_declaration name: (_) @class) @definition
(record_declaration name: (_) @class) @definition
(record_declaration (parameter_list (parameter name: (_) @field) @definition))
(struct_declaration name: (_) @struct) @definition
(interface_declaration name: (_) @interface) @definition
(enum_declaration name: (_) @enum) @definition
(enum_member_declaration name: (_) @variable) @definition
(delegate_declaration name: (_) @type) @definition
(method_declaration name: (_) @function) @definition
(local_function_statement name: (_) @function) @definition
(constructor_declaration name: (_) @constructor) @definition
(destructor_declaration name: (_) @constructor) @definition
(operator_declaration operator: _ @function) @definition
(property_declaration name: (_) @field) @definition
(event_declaration name: (_) @field) @definition
(field_declaration (variable_declaration (variable_declarator name: (_) @field))) @definition
(event_field_declaration (variable_declaration (variable_declarator name: (_) @field))) @definition
[(lambda_expression) (accessor_declaration)] @body
"""

_KOTLIN = """
[(simple_identifier) (type_identifier) (interpolated_identifier)] @use
(class_declaration "interface" (type_identifier) @interface) @definition
(class_declaration "enum" (type_identifier) @enum) @definition
(class_declaration "class" (type_identifier) @class) @definition
(object_declaration (type_identifier) @class) @definition
(type_alias (type_identifier) @type) @definition
(function_declaration (simple_identifier) @function) @definition
(secondary_constructor "constructor" @constructor) @definition
(enum_entry (simple_identifier) @variable) @definition
(property_declaration (variable_declaration (simple_identifier) @variable)) @definition
(class_parameter (binding_pattern_kind) . (simple_identifier) @field) @definition
[(lambda_literal) (anonymous_function) (anonymous_initializer) (getter) (setter) (object_literal)] @body
"""

_SWIFT = """
[(simple_identifier) (type_identifier)] @use
(class_declaration "struct" name: (_) @struct) @definition
(class_declaration "enum" name: (_) @enum) @definition
(class_declaration ["class" "actor"] name: (_) @class) @definition
(class_declaration "extension" name: (_) @owner) @definition
(protocol_declaration name: (_) @interface) @definition
(typealias_declaration "typealias" . (type_identifier) @type) @definition
(associatedtype_declaration "associatedtype" . (type_identifier) @type) @definition
(function_declaration
  name: [(simple_identifier) (custom_operator) "==" "!=" "<" "+" "-" "*" "/"] @function) @definition
(protocol_function_declaration name: (simple_identifier) @function) @definition
(init_declaration "init" @constructor) @definition
(deinit_declaration "deinit" @constructor) @definition
(subscript_declaration "subscript" @function) @definition
(enum_entry name: (_) @variable) @definition
(property_declaration name: (pattern bound_identifier: (_) @variable)) @definition
(protocol_property_declaration name: (pattern bound_identifier: (_) @variable)) @definition
[(lambda_literal) (computed_property) (willset_didset_block)] @body
"""

_SHELL = """
(variable_name) @use
(command_name (word) @use)
(command argument: (word) @use)
(function_definition name: (_) @function) @definition
(program (variable_assignment name: (variable_name) @variable) @definition)
(program (declaration_command (variable_assignment name: (variable_name) @variable)) @definition)
"""

LANGUAGES = {
    language.name: language
    for language in (
        Language("python", "python", "py pyi pyw", _PYTHON),
        Language("rust", "rust", "rs", _RUST, private=r"\S+ (?!pub |macro_rules|fn .*;$)"),
        Language("go", "go", "go", _GO, private="[a-z]"),
        Language("java", "java", "java", _JAVA),
        Language("javascript", "javascript", "js jsx mjs cjs", _JAVASCRIPT),
        Language("typescript", "javascript", "ts mts cts", _TYPESCRIPT),
        Language("tsx", "javascript", "tsx", _TYPESCRIPT),
        Language("c", "c", "c h", _C, private=r"\S+ static (?!inline)"),
        Language("cpp", "c", "cc cpp cxx c++ hh hpp hxx h++ ipp tpp inl", _CPP),
        Language("ruby", "ruby", "rb rake gemspec ru", _RUBY),
        Language("php", "php", "php phtml", _PHP),
        Language("csharp", "csharp", "cs", _CSHARP),
        Language("kotlin", "java", "kt kts", _KOTLIN),
        Language("swift", "swift", "swift", _SWIFT),
        Language("bash", "bash", "sh bash", _SHELL),
        Language("vue", "javascript", "vue", _TYPESCRIPT, in_markup=True),
        Language("svelte", "javascript", "svelte", _TYPESCRIPT, in_markup=True),
    )
}
_BY_SUFFIX = {suffix: language for language in LANGUAGES.values() for suffix in language.suffixes.split()}
_SHEBANG = re.compile(
    rb"#![^\n]*?[/ ](?:(?P<bash>(?:ba|da)?sh)|(?P<python>python[\d.]*)|(?P<ruby>ruby)"
    rb"|(?P<php>php)|(?P<javascript>node))(?=\s)"
)


def language_of(path: str, source: bytes = b"") -> Language | None:
    """By its suffix. A script that has none is known by the `#!` line of its source."""
    _, dot, suffix = path.rpartition("/")[2].rpartition(".")
    if dot:
        return _BY_SUFFIX.get(suffix.lower())
    shebang = _SHEBANG.match(source, 0, 200)
    return LANGUAGES[shebang.lastgroup] if shebang and shebang.lastgroup else None
