"""The ways in which a scheduler in this process dies."""


def shut_down(client):
    client.shutdown()


def close(client):
    """As its idle timeout does."""
    client.loop.add_callback(client.cluster.scheduler.close)


def cut(client):
    """Abort every connection to a scheduler that still listens."""
    client.loop.add_callback(_abort_comms, client.cluster.scheduler)


def crash(client):
    """Leave a scheduler that says that it runs, and answers nobody."""
    client.loop.add_callback(client.cluster.scheduler.stop)
    cut(client)


def _abort_comms(scheduler):
    for comm in list(scheduler._comms):
        comm.abort()


DEATHS = [shut_down, close, cut, crash]
