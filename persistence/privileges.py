"""Checking the PostgreSQL privileges of the server's role, and revoking other roles' grants.

`ALTER DEFAULT PRIVILEGES`, which Supabase uses, grants other roles access to each new table. Those
grants are revoked once, when the table is created, so a grant that an operator makes later is
preserved.
"""

from collections.abc import Collection

from sqlalchemy import Connection, text

from ..core.errors import InvalidInput

JOB_SCHEMA = "dbos"

_TABLES = text("SELECT oid FROM pg_class WHERE relname = ANY(:names) AND pg_table_is_visible(oid)")
_JOB_TABLES = text(f"""
    SELECT oid FROM pg_class
    WHERE relnamespace = to_regnamespace('{JOB_SCHEMA}') AND relkind IN ('r', 'p', 'v')
""")
_JOB_SCHEMA_OID = text(f"SELECT oid FROM pg_namespace WHERE nspname = '{JOB_SCHEMA}'")
_ROLE = text("""
    SELECT quote_ident(current_user), quote_ident(current_database()),
        has_database_privilege(current_database(), 'CREATE')
""")
# DBOS needs CREATE only until its tables exist. A list of privileges would test for any of them.
_IS_JOB_SCHEMA_USABLE = text(f"""
    SELECT has_schema_privilege('{JOB_SCHEMA}', 'USAGE') AND coalesce(
        bool_and(has_table_privilege(oid, privilege)),
        has_schema_privilege('{JOB_SCHEMA}', 'CREATE')
    )
    FROM pg_class, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege
    WHERE relnamespace = to_regnamespace('{JOB_SCHEMA}') AND relkind IN ('r', 'p')
""")
_OTHER_GRANTEES = """
    SELECT DISTINCT {target}, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
    FROM {catalog}, aclexplode({prefix}acl)
    WHERE oid = ANY(CAST(:oids AS oid[])) AND pg_has_role({prefix}owner, 'USAGE')
        AND grantee NOT IN ({prefix}owner, to_regrole(quote_ident(current_user)))
"""
_TABLE_GRANTEES = _OTHER_GRANTEES.format(
    target="'TABLE ' || oid::regclass", catalog="pg_class", prefix="rel"
)
_SCHEMA_GRANTEES = _OTHER_GRANTEES.format(
    target="'SCHEMA ' || oid::regnamespace", catalog="pg_namespace", prefix="nsp"
)


def find_table_oids(connection: Connection, names: Collection[str]) -> set[int]:
    return set(connection.scalars(_TABLES, {"names": list(names)}))


def find_job_table_oids(connection: Connection) -> set[int]:
    return set(connection.scalars(_JOB_TABLES))


def has_job_schema(connection: Connection) -> bool:
    return connection.scalar(_JOB_SCHEMA_OID) is not None


def ensure_job_schema(connection: Connection) -> None:
    """Create DBOS's schema with no grants, or check that the existing one is usable."""
    role, database, can_create_schema = connection.execute(_ROLE).one()
    if has_job_schema(connection):
        if not connection.scalar(_IS_JOB_SCHEMA_USABLE):
            raise InvalidInput(
                f"The role {role} cannot use the schema {JOB_SCHEMA}, which contains the job "
                f"queue. Run `GRANT USAGE, CREATE ON SCHEMA {JOB_SCHEMA} TO {role}` and `GRANT ALL "
                f"ON ALL TABLES IN SCHEMA {JOB_SCHEMA} TO {role}`."
            )
    elif can_create_schema:
        connection.exec_driver_sql(f"CREATE SCHEMA {JOB_SCHEMA}")
        revoke_job_schema_grants(connection)
    else:
        raise InvalidInput(
            f"The role {role} cannot create the schema {JOB_SCHEMA} for the job queue. Run `GRANT "
            f"CREATE ON DATABASE {database} TO {role}`, or `CREATE SCHEMA {JOB_SCHEMA} "
            f"AUTHORIZATION {role}`."
        )


def revoke_table_grants(connection: Connection, oids: Collection[int]) -> set[str]:
    """Revoke other roles' privileges on the tables, and return those roles' names."""
    return _revoke_grants(connection, _TABLE_GRANTEES, oids)


def revoke_job_schema_grants(connection: Connection) -> set[str]:
    return _revoke_grants(connection, _SCHEMA_GRANTEES, connection.scalars(_JOB_SCHEMA_OID).all())


def _revoke_grants(connection: Connection, query: str, oids: Collection[int]) -> set[str]:
    grants = connection.execute(text(query), {"oids": list(oids)}).all()
    for target, role in grants:
        # PostgreSQL has quoted both names, which may contain the driver's placeholder, `%`.
        connection.exec_driver_sql(
            f"REVOKE ALL ON {target} FROM {role} CASCADE", execution_options={"no_parameters": True}
        )
    return {role for _, role in grants}
