"""The words that tell whether a prompt asks for writing, in English and other European languages.

After the English, a list gives French, Spanish, Portuguese, Italian, German, Dutch, Swedish, Polish, Russian and
Ukrainian together. A prompt's language is never guessed, so leave out a word that means something else in English.
"""

import re


class WordList:
    """A set of words, for `word in list`. A `*` stands for any stem or ending."""

    def __init__(self, *lines: str, plurals: bool = False) -> None:
        words = [re.escape(word).replace(r"\*", r"\w*") for word in " ".join(lines).split()]
        ending = "(?:e?s)?" if plurals else ""
        self._pattern = re.compile(f"(?:{'|'.join(words)}){ending}")

    def __contains__(self, word: str) -> bool:
        return self._pattern.fullmatch(word) is not None

    def any_in(self, words: list[str]) -> bool:
        return any(word in self for word in words)


# Phrases that count as one word. The lists spell them with hyphens.
COMPOUNDS = (
    *("speech bubble", "thought bubble", "word bubble", "chat bubble", "speech balloon", "word balloon", "dialog box"),
    *("name tag", "price tag", "name plate", "license plate", "licence plate", "number plate", "front page"),
    *("peace sign", "zodiac sign", "star sign", "hand sign", "v sign", "record label", "music note", "trigger word"),
    *("key word", "t shirt", "tank top", "crop top", "tote bag", "graphics card", "promotional video", "shape of"),
    *("spray painted", "hand painted", "hand lettered", "hand written", "store front", "album art", "comic book"),
    *("astrological sign", "other words", "loading screen", "art deco", "art nouveau", "pop art"),
    *("cover line", "chinese character", "japanese character", "laid out", "sound effect"),
)

# Nouns for the writing itself.
WRITING = WordList(
    "text word letter lettering typography typographic caption subtitle phrase sentence slogan motto tagline",
    "catchphrase headline masthead cover-line byline chinese-character japanese-character",
    "heading subheading header inscription engraving writing handwriting calligraphy message initial monogram numeral",
    "digit acronym hashtag wordmark logotype epitaph kanji katakana hiragana hanzi greeting",
    "texte mot lettre texto palabra letra frase inscripción leyenda rótulo palavra inscrição dizeres testo parol*",
    "scritta scritte lettera lettere dicitura aufschrift inschrift schriftzug beschriftung überschrift wort worte",
    "worten wörter* buchstabe* tekst* woord woorden opschrift ordet texten napis napisem słowo słowem",
    "надпис* напис написом текст текстом слово словом слова словами букв* лозунг* заголов* фраз*",
    plurals=True,
)

# Nouns for what is written in some prompts, and only tells what the picture is about in others.
NAMING = WordList(
    "title name number quote signature symbol brand date year",
    "titre título titulo titolo titel tytuł* названи* nom nombre nome namen numéro número numero nummer",
    plurals=True,
)
CALLED = WordList("titled entitled named called intitulé* titulad* intitulad* intitolat* betitelt getiteld")

# Things that exist to carry writing.
SIGNS = WordList(
    "sign signage signpost signboard billboard blackboard chalkboard whiteboard noticeboard scoreboard banner placard",
    "plaque label notice warning reminder marquee nameplate name-plate nametag name-tag price-tag doormat mat",
    "gravestone tombstone license-plate licence-plate number-plate speech-bubble thought-bubble word-bubble post-it",
    "headstone notification chat-bubble speech-balloon word-balloon dialog-box promotional-video watermark",
    "panneau* pancarte enseigne écriteau banderole étiquette ardoise letrero cartel pancarta señal etiqueta pizarra",
    "placa letreiro cartaz faixa cartello insegna striscione targa etichetta lavagna *schild *schilder leuchtreklame",
    "etikett tafel sprechblase *bordje uithangbord verkeersbord bord spandoek *skylt szyld* tabliczk*",
    "вывеск* табличк* баннер* транспарант* указател* ценник* вивіск*",
    plurals=True,
)

# Things that often carry writing. They also come in styles and kinds, as in: an "art deco" poster.
PRINTED = WordList(
    "poster logo emblem sticker decal badge patch stamp graffiti tattoo neon cover album-art book magazine newspaper",
    "front-page flyer leaflet brochure menu ticket certificate blueprint advert advertisement ad card postcard note",
    "board screen display monitor console button shirt t-shirt tshirt tee sweatshirt hoodie jersey mug tote-bag",
    "storefront store-front shopfront awning sash pennant ribbon headband packaging meme comic thumbnail",
    "hologram terminal tape ticker receipt diploma invitation bookmark coaster keychain sound-effect onomatopoeia",
    "affiche livre couverture tasse écran camiseta libro portada taza pantalla livro caneca maglietta copertina tazza",
    "*plakat* buch bildschirm boek affisch koszulk* плакат* постер* логотип* футболк* обложк* кружк* экран* открытк*",
    plurals=True,
)

# Printed things that are worn. One word before them is their kind or their make: a "Polo" shirt.
GARMENTS = WordList("shirt t-shirt tshirt tee sweatshirt hoodie jersey headband sash", plurals=True)

# Nouns that leave a bearer what it is, as in: a logo design. A magazine photo is no magazine.
DESIGNS = WordList("design concept mockup mock-up layout template art artwork illustration graphic idea", plurals=True)

# Pictures that consist of their text.
LETTER_ARTS = WordList("typography lettering calligraphy wordmark")

# Things that can be written on, and mostly are not.
SURFACES = WordList(
    "wall door window gate fence arrow flag shield tile balloon cake cookie cup jar",
    "bottle can box crate barrel bag suitcase pillow cushion towel rug apron cap hat beanie helmet jacket sweater top",
    "tank-top crop-top uniform collar necklace pendant bracelet tag plate paper page envelope scroll parchment phone",
    "laptop tv lid clock block stone rock pebble coin medal trophy hull facade entrance",
    "chest forehead front back side cardboard package carton notebook slip key",
    "porte mur gâteau puerta pared pastel porta parede muro bolo torta tür wand kuchen deur muur dörr vägg drzwi*",
    "ścian* двер* стен* торт*",
    plurals=True,
)

# Things that need a verb to be written on, since a name beside one is its make or its place: a "BMW" car.
VEHICLES_AND_PLACES = WordList(
    "car van truck bus train boat ship plane rocket building shop store road floor pavement sidewalk sand snow",
    plurals=True,
)

# Verbs that leave nothing but writing, and those that leave any kind of mark.
WRITTEN = WordList(
    "written handwritten hand-written write writes wrote inscribed lettered hand-lettered captioned labelled labeled",
    "spelled spelt spelling scrawled scribbled typed typeset stenciled stencilled emblazoned engraved chalked",
    "monogrammed graffitied subtitled headlined",
    "écrit* inscrit* escrit* inscrito scritto scritti geschrieben* beschriftet* geschreven skrivet napisan* написан*",
)
MARKED = WordList(
    "printed painted spray-painted hand-painted sprayed drawn carved etched embossed embroidered stitched stamped",
    "tattooed marked imprinted chiseled chiselled scratched piped traced displayed posted projected branded signed",
    "laid-out arranged formed sewn knitted burned",
    "imprimé* peint* gravé* marqué* impres* pintad* grabad* gravad* stampat* dipint* incis* gedruckt bedruckt gemalt",
    "напечатан* нарисован* выгравирован*",
)

FORMING = WordList("form forms forming trace traces tracing skywriting")

# Verbs whose subject may be a sign or a person.
SAYS = WordList(
    "say says saying said stating states proclaiming proclaims announce announces announcing spell spells",
    "dit disant indiquant indique dice diga diciendo pone diz dizendo recita steht sagt staat zegt står гласит",
)
READS = WordList("read reads reading lit lire lee lê legge")
SHOWS = WordList(
    "display displays displaying shows showing flashing flashes bearing bears featuring features advertising has",
    "repeating output outputs having containing contains affichant affiche portant muestra mostrando mostra zeigt",
)

SPEAKERS = WordList(
    "man men woman women person people boy girl 1girl 1boy child children kid baby lady guy friend teacher student",
    "couple mother father he she who they face look smile expression eye gaze pose voice attitude vibe outfit",
    "cat dog robot wizard witch knight singer character king queen princess pirate soldier warrior elf monster alien",
    "doctor chef monk priest cowboy detective villain hero bear fox rabbit parrot owl dragon crowd",
    "homme femme fille hombre mujer chica niña niño homem mulher menina uomo donna ragazza mann frau mädchen vrouw",
    plurals=True,
)

# Where feelings show, as in: "fear" written all over his face.
FEATURES = WordList("face eye expression feature brow smile look him her them", plurals=True)

# Words that make "the word X" a topic of the picture, as in: it embodies the word "cozy".
MEANING = WordList(
    "emphasi* focus* stress* meaning defin* sense essence embod* personif* epitom* evok*",
    "convey* captur* interpret* inspired represent* symboli* visuali* feeling idea concept mood spirit",
)

# What a form says in a field that is to stay empty, as in: text: "none".
BLANKS = WordList("none None no null false n/a N/A nothing empty blank")

GESTURING = WordList("make makes making do does doing flash flashes flashing give gives giving throws throwing")
GESTURES = WordList("peace ok v victory shaka heart")

# How writing looks, and what it is made of, as in: "EAT" in red neon.
TYPE = WordList("font typeface type script capitals caps cursive bold italics")
MATERIALS = WordList("neon chalk icing frosting lipstick lights")

# Adjectives that people quote for emphasis before a sign or its text, as in: "bold" lettering.
LOOKS = WordList(
    "bold italic neon glowing rustic vintage retro antique old modern minimal minimalist gothic cursive handwritten",
    "elegant fancy cute big huge small tiny wooden rusty weathered futuristic cyberpunk blurry fake gibberish",
    "art-deco art-nouveau pop-art bauhaus swiss soviet propaganda victorian y2k pixar disney ghibli polaroid yoga",
)

# Adjectives that have a capital whatever they describe, as in: a "Persian" tattoo.
PROPER_ADJECTIVES = WordList(
    "*ian *ean *ican *ese *ish *esque french dutch german greek roman celtic nordic norse aztec mayan western",
)

# Words that make a quotation the name of something that the picture takes after.
TAKES_AFTER = WordList(
    "style styled inspired influenced based reminiscent homage tribute parody similar like resembling from aesthetic",
    "cosplay estilo stile stil stijl стиле",
)
STYLE = WordList(
    "style styled stylized inspired esque themed theme aesthetic vibe vibes look effect lora genre era art"
)
QUALITY_TAGS = WordList(
    "2d 3d 2k 4k 8k 16k 32k hd uhd hdr dslr cgi raw led nsfw sfw masterpiece photorealistic realistic hyperrealistic",
    "cinematic detailed highly ultra best quality photo photograph illustration watercolor watercolour bokeh",
)

# The small words.
ARTICLES = WordList(
    "a an any the this his her their its my your one each both another",
    "le la les l un une el los las una o os um uma il lo der die das dem den ein eine einem einer de het een",
)
DENIALS = WordList("no not don't doesn't never without avoid remove sans sin sem senza ohne kein* zonder bez без")
BEFORE_A_VERB = WordList("i we you they people some many to would could might often")
RELATIVES = WordList("that which it que qui che")
BEING = WordList("is are was were be being est sont es está é è ist sind")
WITH = WordList("with avec con com mit met med z с со з")
ON = WordList("on onto upon across over along sur en sobre em no na su sul sulla auf op på на")
IN = WordList("in inside within into at above dans im в")
AND = WordList("and or then & + / et y e und en och i и 和 与 及 と 와 과")
POSITIONS = WordList("top bottom below beneath underneath under above left right center centre middle other second")
ACTING = WordList("holding holds carrying carries wearing wears reading reads writing writes painting paints drawing")
PLACING = WordList(
    "on in at with by under over above below beneath behind beside near next against across inside outside onto around",
    "while atop along amid between during using made formed shaped glowing floating hanging standing sitting mounted",
    "rendered surrounded held lit placed leaning attached nailed",
)
