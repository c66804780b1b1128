from tests.cli.conftest import stratype as stratype
