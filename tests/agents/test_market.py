from parlons.testing import Simulation


def test_each_parcel_goes_to_the_cheapest_courier_that_can_still_carry_it():
    with Simulation("market", seed=3) as market:
        results = market.finish()
        couriers = [name for name in market.query("directory", "alive") if name not in results]
        assert (len(results), len(couriers)) == (4, 16)
        delivered = sum(result["delivered"] for result in results.values())
        assert delivered == sum(market[name].delivered for name in couriers) > 30
        bids = {message.conversation_id: message for message in market.messages(performative="propose")}
        calls = {message.id: message for message in market.messages(performative="cfp")}

        def round_of(message):
            call = calls[message.conversation_id]
            return call.sender, call.at, str(call.content)

        rejections = market.messages(performative="reject-proposal")
        for award in market.messages(performative="accept-proposal"):
            rejected = [bids[it.conversation_id].content["bid"] for it in rejections if round_of(it) == round_of(award)]
            assert bids[award.conversation_id].content["bid"] <= min([18, *rejected])
