"""Events of an online auction, after the Nexmark benchmark.

This is not one of Nexmark's own generators, but it has their default proportions, sizes and skew.
Of every 50 events, one is a new person, three are new auctions and 46 are bids. Half of the bids
are for one hot auction, and three quarters of the bids and auctions come from one hot person.
Which are hot changes after every hundred new ones.
"""

import random
import string
from typing import NamedTuple

EVENTS_A_SECOND = 10_000
PERSON, AUCTION, BID = 0, 1, 2
ACTIVE_PEOPLE, ACTIVE_AUCTIONS = 1000, 100

# The usual lengths of the field `extra`, which pads the contents to about 200, 500 and 100 bytes.
PADDING = {PERSON: 130, AUCTION: 400, BID: 68}

FORMS = {
    PERSON: b'{"event_type":0,"person":{"id":%d,"name":"%s","emailAddress":"%s@example.com",'
    b'"creditCard":"%016d","city":"Portland","state":"OR","dateTime":%d,"extra":"%s"}}',
    AUCTION: b'{"event_type":1,"auction":{"id":%d,"itemName":"%s","description":"%s",'
    b'"initialBid":%d,"reserve":%d,"dateTime":%d,"expires":%d,"seller":%d,"category":%d,'
    b'"extra":"%s"}}',
    BID: b'{"event_type":2,"bid":{"auction":%d,"bidder":%d,"price":%d,"dateTime":%d,"extra":"%s"}}',
}


class Person(NamedTuple):
    at: int
    id: int
    name: str


class Auction(NamedTuple):
    at: int
    seller: int


class Bid(NamedTuple):
    at: int
    auction: int
    bidder: int
    price: int
    extra: str


class Log:
    """`records` and `times` are of all events. The other lists have what the queries need."""

    def __init__(self, first_time, span):
        self.records, self.times = [], []
        self.people, self.auctions, self.bids = [], [], []
        self._rng = random.Random(1)
        self._letters = "".join(self._rng.choices(string.ascii_lowercase, k=1 << 16)).encode()
        for number in range((span + 1) * EVENTS_A_SECOND // 1000):
            at = first_time + number * 1000 // EVENTS_A_SECOND
            turn = number % 50
            make = self._person if turn == 0 else self._auction if turn < 4 else self._bid
            self.records.append((None, make(at)))
            self.times.append(at)

    def _text(self, usual_length):
        start = self._rng.getrandbits(15)
        return self._letters[start : start + int(usual_length * self._rng.uniform(0.8, 1.2))]

    def _choose(self, count, active, hot_share, hot_place=0):
        """One of `count` ids: the hot one, or else any of the latest."""
        if self._rng.random() < hot_share:
            return (count - 1) // 100 * 100 + hot_place
        return count - 1 - int(self._rng.random() * min(count, active))

    def _price(self):
        return round(100 * 10 ** (6 * self._rng.random()))

    def _person(self, at):
        number, name, card = len(self.people), self._text(12), self._rng.getrandbits(53)
        self.people.append(Person(at, number, name.decode()))
        return FORMS[PERSON] % (number, name, name, card, at, self._text(PADDING[PERSON]))

    def _auction(self, at):
        number, price = len(self.auctions), self._price()
        seller = self._choose(len(self.people), ACTIVE_PEOPLE, 0.75)
        self.auctions.append(Auction(at, seller))
        item = number, self._text(10), self._text(50), price, price + self._price()
        terms = at, at + self._rng.randrange(1, 333), seller, self._rng.randrange(5)
        return FORMS[AUCTION] % (*item, *terms, self._text(PADDING[AUCTION]))

    def _bid(self, at):
        auction = self._choose(len(self.auctions), ACTIVE_AUCTIONS, 0.5)
        bidder = self._choose(len(self.people), ACTIVE_PEOPLE, 0.75, hot_place=1)
        price, extra = self._price(), self._text(PADDING[BID])
        self.bids.append(Bid(at, auction, bidder, price, extra.decode()))
        return FORMS[BID] % (auction, bidder, price, at, extra)
