"""The table of operations is complete, and the routes that others derive from it are consistent."""

from ocgl.schema.operations import GRAPH_PATH, OPERATIONS, POSTED, Op, Sender


def test_every_op_has_a_definition():
    assert set(OPERATIONS) == set(Op)


def test_exactly_the_operations_that_users_send_have_a_route():
    for operation in OPERATIONS.values():
        assert (operation.route is None) == (operation.sender is Sender.SERVICE), operation.op


def test_a_posted_operation_is_served_under_its_own_name():
    for op, operation in POSTED.items():
        route = operation.route
        assert (route.method, route.path, route.name) == ("POST", f"{GRAPH_PATH}/{op}", op)


def test_no_write_is_open_to_the_read_key():
    assert not [each.op for each in OPERATIONS.values() if each.is_write and each.sender is Sender.READER]


def test_a_binary_body_needs_the_same_key_as_the_route_that_it_is_posted_to():
    for operation in OPERATIONS.values():
        if operation.columns is not None:
            assert POSTED[operation.route.name].sender is operation.sender
