from tests.support import run_script


def test_an_error_has_one_digest_whatever_has_looked_at_it_or_been_imported(tmp_path):
    source = """
        from shoal.pipeline.digest.digester import Digester
        from shoal.pipeline.errors import Failure

        noted = ValueError("x")
        noted.add_note("more")
        errors = [ValueError("x"), ValueError("y"), KeyError("x"), noted]
        errors += [OSError(2, "gone", "a"), OSError(2, "gone", "b")]
        errors += [Failure(0, "item", error, "") for error in errors]
        before = [Digester().digest(error) for error in errors]
        import distributed
        vars(errors[0])
        print(len(set(before)), before == [Digester().digest(error) for error in errors])
    """
    assert run_script(tmp_path, source)[0] == "12 True\n"
