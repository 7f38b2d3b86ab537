import grimp
import networkx


def test_no_module_imports_itself_through_others():
    """Imports inside functions, and those for annotations only, count too."""
    package = grimp.build_graph("hlo2graph", cache_dir=None)
    imports = networkx.DiGraph(
        {name: package.find_modules_directly_imported_by(name) for name in package.modules}
    )
    assert imports.has_edge("hlo2graph.hlo.printer", "hlo2graph.hlo.module")
    assert [part for part in networkx.strongly_connected_components(imports) if len(part) > 1] == []
